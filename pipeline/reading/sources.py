"""From a path, folder, glob, list or URL to files, and from a file to its bytes."""

import io
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from gpuboost.errors import DataError
from gpuboost.urls import without_secrets

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
_NOT_DATA = re.compile(r"(^|/)([._]|(readme|licen[cs]e)(\.[^/]*)?$|thumbs\.db$|desktop\.ini$)|\.(md|names)$", re.I)
_STAMPS = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "last_modified", "updated", "created")


@dataclass(frozen=True)
class File:
    """One input file. `name` is safe to show: it holds no password or query string."""

    name: str
    size: int | None
    modified: str  # whatever the store changes when the file changes; empty if it offers nothing
    path: str = field(repr=False)
    fs: Any = field(repr=False, compare=False)
    root: str = field(repr=False)  # the folder under which it was found

    @property
    def codec(self) -> str | None:
        return CODECS.get(posixpath.splitext(self.name)[1].lower())

    @property
    def plain_name(self) -> str:
        """The name without the compression's suffix."""
        return posixpath.splitext(self.name)[0] if self.codec else self.name

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.plain_name)[1].lower()

    @property
    def on_web(self) -> bool:
        return self.name.startswith(("http://", "https://"))

    @property
    def seekable(self) -> bool:
        """Whether a read can start midway. Web servers need not allow it."""
        return not self.codec and not self.on_web and self.size is not None

    @contextmanager
    def open(self, seekable: bool = False) -> Iterator[IO[bytes]]:
        """The decompressed bytes. A failure to read them, inside the block too, names the file."""
        with _reporting(self.name), ExitStack() as stack:
            stream = stack.enter_context(self.fs.open(self.path, "rb", **({"block_size": 0} if self.on_web else {})))
            if self.on_web and self.codec == "zip":
                stream = io.BytesIO(stream.read())
            if self.codec == "zip":
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = [name for name in archive.namelist() if name[-1] != "/" and not _NOT_DATA.search(name)]
                if len(members) != 1:
                    raise DataError(f"{self.name} holds {len(members)} files; name one, as in zip://NAME::{self.name}")
                stream = archive.open(members[0])
            elif self.codec == "xz":
                stream = stack.enter_context(lzma.LZMAFile(stream))
            elif self.codec:
                stream = pa.CompressedInputStream(stream, self.codec)
            yield pa.BufferReader(stream.read()) if seekable and not self.seekable else stream


def list_files(path: Paths, storage_options: Mapping[str, Any] | None = None) -> list[File]:
    """Every file that `read(path)` depends on, in reading order; `.query` files follow their data."""
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise DataError("the list of files to read is empty")
    files = [file for one in paths for file in _expand(os.fspath(one), storage_options or {})]
    return list({(file.name, file.path): file for file in files}.values())


def _expand(url: str, storage_options: Mapping[str, Any]) -> list[File]:
    with _reporting(url):
        fs, path = fsspec.url_to_fs(url, **storage_options)
        root = posixpath.dirname(path)
        found: dict[str, Any]
        # A name that exists is taken as it is, brackets and all.
        if url.startswith(("http://", "https://")) or fs.isfile(path):
            found = {path: fs.info(path)}
        elif fs.isdir(path):
            root, found = path, _under(fs, path)
        else:
            root, found = posixpath.dirname(re.split(r"[*?\[]", path)[0]), {}
            for match, info in fs.glob(path, detail=True).items():
                if not _NOT_DATA.search(match.removeprefix(root)):
                    found |= _under(fs, match) if fs.isdir(match) else {match: info}
        if not found:
            raise DataError(f"no file found at {without_secrets(url)}")
        files = [_file(fs, name, found[name], root) for name in sorted(found, key=_natural_order)]
        for file in [file for file in files if file.suffix not in (".csv", ".tsv", ".parquet", ".query")]:
            groups = file.path.removesuffix(file.name.removeprefix(file.plain_name)) + ".query"
            if "?" not in groups and groups not in found and fs.isfile(groups):
                files.append(_file(fs, groups, fs.info(groups), root))
        return files


def _under(fs: Any, folder: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for info in fs.ls(folder, detail=True):
        name = info["name"].rstrip("/")
        if name != folder and not _NOT_DATA.search(posixpath.basename(name)):
            is_folder = info["type"] == "directory" or (info.get("islink") and fs.isdir(name))
            found |= _under(fs, name) if is_folder else {name: info}
    return found


def _file(fs: Any, path: str, info: Mapping[str, Any], root: str) -> File:
    local = isinstance(fs, LocalFileSystem)
    if local and info.get("islink"):
        info = fs.info(os.path.realpath(path))
    modified = next((str(info[key]) for key in _STAMPS if info.get(key)), "")
    name = path if local else without_secrets(fs.unstrip_protocol(path))
    return File(name, info.get("size"), modified, path, fs, root)


def _natural_order(name: str) -> list[Any]:
    """Puts part.9 before part.10."""
    return [(int(part), part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ImportError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        # The store's own error may quote the whole URL, so it is not chained.
        cause = "not found, or not reachable" if isinstance(error, FileNotFoundError) else str(error)
        raise DataError(without_secrets(f"cannot read {url} ({cause})")) from None
