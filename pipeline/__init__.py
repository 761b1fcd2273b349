"""Dask: reading files, and the `df.gpuboost` accessor, which importing this package registers."""

from gpuboost.pipeline.accessor import Accessor
from gpuboost.pipeline.clusters import connect
from gpuboost.pipeline.errors import ClusterError
from gpuboost.pipeline.reading import describe, read
from gpuboost.pipeline.splitting import Split

__all__ = ["Accessor", "ClusterError", "Split", "connect", "describe", "read"]
