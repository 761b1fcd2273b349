"""The files that a job reads: what they amount to, whether they have changed, and where to work on them."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distributed import Client
from fsspec.implementations.local import LocalFileSystem

from gpuboost.errors import DataError, ParameterError
from gpuboost.params import nearest
from gpuboost.pipeline import connect, read
from gpuboost.pipeline.hashing import holds_lists
from gpuboost.pipeline.reading import list_files
from gpuboost.urls import without_secrets

SMALL_BYTES = 10_000_000  # below this, the job is over before workers would have started
MEMORY_BYTES = 500_000_000  # below this, files are read once and kept


class Files:
    """The files that `paths` name, and the options to read them with."""

    def __init__(self, paths: Sequence[str], options: dict[str, Any]) -> None:
        self.paths, self.options = list(paths), options
        self._files = list_files(self.paths, options.get("storage_options"))
        self.size = sum(file.size or 0 for file in self._files)

    def read(self, **more: Any) -> Any:
        return read(self.paths, **self.options, **more)

    def cached(self, df: Any) -> Any:
        """`df` held in memory for its several passes, if the files are small enough for that."""
        return df.persist() if self.size < MEMORY_BYTES else df

    def digest(self) -> str:
        """Of the files' contents, so that an identical export is no change. A remote store's own stamp stands in."""
        digest = hashlib.sha256()
        for file in self._files:
            digest.update(file.name.encode())
            if file.modified and not isinstance(file.fs, LocalFileSystem):
                digest.update(f"{file.size} {file.modified}".encode())
            else:
                with file.open() as stream:
                    while block := stream.read(2**20):
                        digest.update(block)
        return digest.hexdigest()

    def refuse_to_overwrite(self, output: str) -> None:
        if any(os.path.realpath(file.name) == os.path.realpath(without_secrets(output)) for file in self._files):
            raise ParameterError(f"the output {without_secrets(output)} is one of the input files")


@contextmanager
def workers(size: int, address: str | None = None, device: str = "auto") -> Iterator[None]:
    """The cluster at `address`; else the caller's own; else a local one, unless `size` bytes are too few to need it."""
    if address is None and (size < SMALL_BYTES or _has_client()):
        yield
    else:
        with connect(address, device):
            yield


def require_columns(df: Any, key: str, names: Iterable[str | None]) -> None:
    """Name the setting, as well as the column, when the files lack one."""
    for name in names:
        if name is not None and name not in df.columns:
            raise DataError(f"{key}: the data has no column {name!r}{nearest(name, df.columns)}")


def is_sparse(df: Any, name: str) -> bool:
    """Whether `name` is one of the two list columns that hold libsvm rows."""
    return name in df.columns and holds_lists(df._meta[name])


def _has_client() -> bool:
    try:
        Client.current()
    except ValueError:
        return False
    return True
