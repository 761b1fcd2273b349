"""A model as MLflow's `pyfunc` and both servers call it."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.exceptions import MlflowException

from gpuboost.data.inputs import SPARSE_LISTS
from gpuboost.errors import DataError, GPUBoostError
from gpuboost.model import Model

PLACEHOLDERS = {"number": 0.0, "date": "2020-01-01T00:00:00Z", "category": None}


class Scorer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = model.encoding.names

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            columns = self.score(data, explain=bool(params and params.get("explain")))
        except GPUBoostError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame(columns, index=data.index if isinstance(data, pd.DataFrame) else None)

    def score(self, data: Any, explain: bool = False) -> dict[str, np.ndarray]:
        """The prediction frame's columns, followed on request by the SHAP values."""
        table = self._table(data)
        columns = self.model.predict_columns(table)
        if explain:
            shap = self.model.explain_columns(table)
            columns |= {f"shap_{name}": values for name, values in shap.items()}
        return columns

    def warm_up(self) -> None:
        """Compile every kernel that a request can reach, so that none waits for it."""
        row = example_row(self.model)
        for table in (row, {name: values * 2 for name, values in row.items()}):
            self.score(table, explain=True)
        if not self.model.encoding.is_named and not self.model.encoding.special:
            self.score([{"indices": [0], "values": [1.0]}] * 2, explain=True)

    def _table(self, data: Any) -> Any:
        """Turn the shapes that JSON can take into columns. Tables and matrices pass through."""
        if isinstance(data, dict):
            is_one_row = any(np.isscalar(values) or values is None for values in data.values())
            return self._table([data]) if is_one_row else data
        if not isinstance(data, list):
            return data
        if all(isinstance(row, dict) for row in data):
            return self._from_records(data)
        return by_column(self.names, data)

    def _from_records(self, records: list[dict[str, Any]]) -> Any:
        is_sparse = not self.model.encoding.is_named and bool(records) and SPARSE_LISTS[0] in records[0]
        try:
            columns = {name: [row[name] for row in records] for name in (SPARSE_LISTS if is_sparse else self.names)}
        except KeyError as error:
            number = next(number for number, row in enumerate(records, 1) if error.args[0] not in row)
            raise DataError(f"row {number} has no column {error}; send null for a missing value") from None
        return _sparse_table(columns) if is_sparse else columns


def _sparse_table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    schema = pa.schema(zip(SPARSE_LISTS, [pa.list_(pa.int32()), pa.list_(pa.float64())], strict=True))
    try:
        return pa.table(columns, schema).to_pandas(types_mapper=pd.ArrowDtype)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"`indices` must be lists of integers and `values` lists of numbers: {error}") from None


def by_column(names: list[str], rows: list[Any]) -> dict[str, list[Any]]:
    """Transpose rows whose values are in the order of `names`."""
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise DataError(f"row {number} is not a list of {len(names)} values, one a column")
    return unique([(name, [row[place] for row in rows]) for place, name in enumerate(names)])


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dict of `pairs` that refuses to let one value hide another."""
    result = dict(pairs)
    if len(result) < len(pairs):
        names = pd.Index([name for name, _ in pairs])
        raise DataError(f"{names[names.duplicated()][0]!r} is given twice")
    return result


def input_types(model: Model) -> dict[str, str]:
    return {column.name: column.kind for column in model.columns}


def example_row(model: Model) -> dict[str, list[Any]]:
    """A valid row that is made up, so that no training row ends up in the registry."""
    return {column.name: [column.levels[0] if column.levels else PLACEHOLDERS[column.kind]] for column in model.columns}
