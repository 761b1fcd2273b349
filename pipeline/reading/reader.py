"""`read`: finds the files, picks the format and returns the Dask frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd
from dask.utils import parse_bytes

from gpuboost.device import resolve
from gpuboost.errors import DataError, ParameterError
from gpuboost.pipeline.reading import delimited, libsvm, parquet
from gpuboost.pipeline.reading.frames import to_dask
from gpuboost.pipeline.reading.options import Options
from gpuboost.pipeline.reading.sources import File, Paths, list_files

_PLANNERS = {"csv": delimited.plan, "tsv": delimited.plan, "parquet": parquet.plan, "libsvm": libsvm.plan}
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".xml", ".feather", ".orc", ".avro", ".tar")
_BLOCKSIZES = {"cpu": "64 MiB", "cuda": "256 MiB"}


def read(
    path: Paths,
    *,
    format: str | None = None,
    sep: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    header: bool | int | str | None = "infer",
    names: Sequence[str] | None = None,
    encoding: str | None = None,
    na_values: str | Sequence[Any] | None = None,
    date_format: str | Mapping[str, str] | None = None,
    dtype: Mapping[str, Any] | None = None,
    target: str | None = None,
    model: Any = None,
    columns: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    device: str = "auto",
    blocksize: int | str | None = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Read CSV, Parquet or libsvm from a file, folder, glob, list or URL; partitions are cuDF where there is a GPU.

    The options from `format` to `dtype` are for what a file does not show by itself; an error says which is needed.
    `target` names the label, which settles whether there is a header. `model` reads a file to be scored with that
    model's column names and types. `columns` and `drop` choose what is read. `blocksize` is a partition's bytes;
    None gives a partition a file. docs/files.md has the rules.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise ParameterError(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if format not in (None, *_PLANNERS):
        raise ParameterError(f"format must be one of {', '.join(_PLANNERS)}, not {format!r}")
    device = resolve(device)
    options = Options(
        sep="\t" if sep == "\\t" or (sep is None and format == "tsv") else sep,
        quote=quote,
        decimal=decimal,
        header=header,
        names=_texts(names),
        encoding=encoding or "utf-8",
        na_values=_texts(na_values),
        date_format=date_format,
        dtype=dtype or {},
        target=target,
        model=model,
        columns=_texts(columns),
        drop=_texts(drop),
        blocksize=None if blocksize is None else parse_bytes(_BLOCKSIZES[device] if blocksize == "auto" else blocksize),
    )
    files = list_files(path, storage_options)
    data = [file for file in files if file.suffix != ".query"] or files
    format = format or _format_of(data, options.encoding)
    return to_dask(_PLANNERS[format](files if format == "libsvm" else data, options), device)


def _texts(values: Any) -> list[str]:
    if isinstance(values, Mapping):
        raise ParameterError(f"expected a list of values, not {values!r}")
    return [] if values is None else [str(values)] if isinstance(values, str | int | float) else list(map(str, values))


def _format_of(files: list[File], encoding: str) -> str:
    """By suffix; for a suffix that says nothing, by the start of the first file that has it."""
    by_suffix = {file.suffix: file for file in reversed(files) if file.size != 0} or {files[0].suffix: files[0]}
    formats = {_SUFFIXES.get(suffix) or _format_inside(file, encoding): file for suffix, file in by_suffix.items()}
    if len(formats) > 1:
        said = " and ".join(f"{file.name} is {format}" for format, file in formats.items())
        raise DataError(f"the files are of several formats: {said}. Choose some with a glob, such as *.csv")
    return next(iter(formats))


def _format_inside(file: File, encoding: str) -> str:
    if file.suffix in _OTHER_FORMATS:
        raise DataError(f"{file.name} is not CSV, Parquet or libsvm; save it as one of them, or leave it out")
    with file.open() as stream:
        if stream.read(4) == b"PAR1":
            return "parquet"
    return "libsvm" if libsvm.is_libsvm(file, encoding) else "csv"
