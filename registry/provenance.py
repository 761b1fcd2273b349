"""Where a model came from: its data, the software and the hardware. Nothing here may hold a secret."""

import hashlib
import importlib.metadata
import json
import os
import platform
import sys
from typing import Any

from mlflow.entities import Dataset
from mlflow.types import ColSpec, Schema

from gpuboost.data.rows import Rows
from gpuboost.device import has_gpu
from gpuboost.model import Model
from gpuboost.training import head
from gpuboost.urls import without_secrets

LIBRARIES = ("numpy", "numba", "pandas", "dask", "distributed", "cupy", "cudf", "mlflow")
SCHEMA_TYPES = {"number": "double", "date": "datetime", "category": "string"}
MAX_SCHEMA_COLUMNS = 2_000  # MLflow stores a megabyte of schema
MAX_SOURCES = 20
DIGEST_ROWS = 10_000


def environment(device: str) -> dict[str, str]:
    """Run tags for the versions in use and this host's hardware."""
    tags = {
        "version.python": platform.python_version(),
        "hardware.platform": platform.platform(),
        "hardware.cpu_count": str(os.cpu_count()),
    }
    tags |= {f"version.{name}": sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    for release in importlib.metadata.distributions(name="dask-gpuboost"):
        tags["version.gpuboost"] = release.version
    if device != "cpu" and has_gpu():
        from cupy.cuda import runtime

        tags["hardware.gpu"] = f"{runtime.getDeviceCount()} x {runtime.getDeviceProperties(0)['name'].decode()}"
        tags["version.cuda"] = str(runtime.runtimeGetVersion())
    return tags


def dataset(model: Model, sources: list[str], digest: str) -> Dataset:
    """MLflow's record of the training data."""
    columns = [ColSpec(SCHEMA_TYPES[column.kind], column.name) for column in model.columns[:MAX_SCHEMA_COLUMNS]]
    uris = [without_secrets(source) for source in sources[:MAX_SOURCES]]
    return Dataset(
        name=uris[0][-200:],
        digest=digest[:32],
        source_type="local" if "://" not in uris[0] else "external",
        source=json.dumps({"uri": uris[0] if len(uris) == 1 else uris}),
        schema=json.dumps({"mlflow_colspec": Schema([*columns]).to_dict()}),
        profile=json.dumps({"num_rows": model.n_rows, "num_columns": len(model.columns)}),
    )


def digest_of(model: Model, X: Any) -> str:
    """Of the table's size, levels, mean label and evenly spaced rows. Hashing all rows could outlast the fit."""
    sample = head(Rows(X, range(model.n_rows)), DIGEST_ROWS).X
    digest = hashlib.sha256(repr([model.n_rows, model.columns, model.base_margin.tolist()]).encode())
    for array in model.encoding.encode(sample).arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
