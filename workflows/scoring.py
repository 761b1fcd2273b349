"""Batch scoring into one file, which appears whole or not at all."""

import itertools
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from gpuboost.device import device_of
from gpuboost.files import atomic
from gpuboost.model import Model
from gpuboost.pipeline.reading import spreadsheet_safe

FORMATS = (".csv", ".parquet")
PARTITIONS_AT_ONCE = 16


def output_file(output: str) -> str:
    """A folder gets a single file, since only a file can be replaced in one step."""
    return output if output.lower().endswith(FORMATS) else f"{output.rstrip('/')}/scores.parquet"


def score(
    df: Any, model: Model, version: str | None, keep: list[str], output: str, storage: dict[str, Any] | None = None
) -> int:
    """Write the kept columns, the predictions and the version, in the rows' order. Returns the number of rows."""
    rows = 0

    def tables() -> Iterator[pd.DataFrame]:
        nonlocal rows
        parts = df.gpuboost.predict(model, keep=list(dict.fromkeys(keep))).to_delayed()
        for start in range(0, len(parts), PARTITIONS_AT_ONCE):
            for table in dask.compute(*map(dask.delayed(_on_host), parts[start : start + PARTITIONS_AT_ONCE])):
                rows += len(table)
                yield table if version is None else table.assign(model_version=int(version))

    write = _write_csv if output.lower().endswith(".csv") else _write_parquet
    with _draft(output, storage or {}) as draft:
        write(tables(), draft)
    return rows


def remove_drafts(output: str) -> None:
    """Delete what a killed run left beside `output`. The caller must be the only writer."""
    target = Path(output)
    for draft in target.parent.glob(f".{'[0-9a-f]' * 32}.*"):
        if draft.name.endswith(f".{target.name}"):
            draft.unlink()


def _on_host(table: Any) -> pd.DataFrame:
    return table.to_pandas(arrow_type=True) if device_of(table) == "cuda" else table


def _write_csv(tables: Iterator[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            spreadsheet_safe(_whole_numbers(table)).to_csv(file, index=False, header=number == 0)


def _whole_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The reader holds all numbers as floats, but the id 12 must not be written as 12.0."""
    floats = [name for name, dtype in table.dtypes.items() if dtype.kind == "f" and not name.startswith("probability_")]
    values = {name: table[name].dropna().to_numpy(float) for name in floats}
    whole = [name for name in floats if ((abs(values[name]) < 2**53) & (values[name] == values[name].round())).all()]
    return table.astype(dict.fromkeys(whole, "Int64"))


def _write_parquet(tables: Iterator[pd.DataFrame], path: Path) -> None:
    parts = (pa.Table.from_pandas(_plain(table), preserve_index=False) for table in tables)
    first = next(parts)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for part in itertools.chain([first], parts):
            writer.write_table(part.cast(first.schema))


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Categories as their values, because each partition has its own dictionary and its own width of code."""
    return table.astype({name: table[name].cat.categories.dtype for name in table.select_dtypes("category")})


@contextmanager
def _draft(output: str, storage: dict[str, Any]) -> Iterator[Path]:
    if "://" not in output:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        with atomic(output) as draft:
            yield draft
        return
    system, target = fsspec.url_to_fs(output, **storage)
    folder = target.rpartition("/")[0]
    with tempfile.TemporaryDirectory() as scratch:
        yield (local := Path(scratch, "scores"))
        system.makedirs(folder, exist_ok=True)
        system.put_file(str(local), remote := f"{folder}/.{uuid.uuid4().hex}")
        system.mv(remote, target)
