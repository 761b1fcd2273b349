"""MLflow's scoring protocol, from a request's bytes to the reply's, with every value left as it was sent."""

import csv
import io
import json
import sys
from typing import Any

import numpy as np
import pyarrow.parquet
from mlflow.pyfunc import scoring_server
from mlflow.pyfunc.scoring_server import InvocationsResponse as Reply

from gpuboost.errors import DataError, GPUBoostError
from gpuboost.registry.scorer import Scorer, by_column, unique

JSON_FORMATS = ("dataframe_records", "dataframe_split", "inputs", "instances")
MAX_PARQUET_CELLS = 20_000_000  # Parquet packs millions of rows into a few bytes, so the body's size is no bound


def invoke(scorer: Scorer, body: bytes, content_type: str | None, **labels: Any) -> Reply:
    """Answer one POST to /invocations. `labels` stand in the reply beside the predictions."""
    media_type, _, options = (content_type or "").lower().replace(" ", "").partition(";")
    if media_type not in PARSERS or options not in ("", "charset=utf-8"):
        return refusal(415, f"Content-Type must be one of {', '.join(PARSERS)}, and text must be UTF-8")
    try:
        data, explain = PARSERS[media_type](body)
    except (ValueError, OSError, RecursionError, csv.Error) as error:
        return refusal(400, f"the body cannot be read as {media_type}: {error}")
    try:
        columns = scorer.score(data, explain)
    except GPUBoostError as error:
        return refusal(400, str(error))
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    predictions = [dict(zip(columns, row, strict=True)) for row in rows]
    return Reply(json.dumps({"predictions": predictions, **labels}), 200, "application/json")


def refusal(status: int, message: str) -> Reply:
    return Reply(json.dumps({"error_code": "BAD_REQUEST", "message": message}), status, "application/json")


def adopt_scoring_server(loader_module: str) -> None:
    """Inside `mlflow models serve`, answer this flavor's requests with `invoke`.

    MLflow's own parser guesses types before the model sees a value: in CSV, "007" becomes 7 and the category "NA"
    becomes null, and a key that one JSON record lacks becomes null too. It has no hook but the function itself.
    """
    if f"{scoring_server.__name__}.app" not in sys.modules:
        return
    stock = scoring_server.invocations

    def invocations(data: bytes, content_type: str | None, model: Any, input_schema: Any) -> Reply:
        if model.loader_module != loader_module:  # a user's own model, which loads ours inside it
            return stock(data, content_type, model, input_schema)
        return invoke(model._model_impl, data, content_type)

    scoring_server.invocations = invocations


def _parse_json(body: bytes) -> tuple[Any, bool]:
    request = json.loads(body, object_pairs_hook=unique)
    given = [key for key in JSON_FORMATS if isinstance(request, dict) and key in request]
    if len(given) != 1:
        raise DataError(f"it must be an object with exactly one of {', '.join(JSON_FORMATS)}")
    data = request[given[0]]
    if given == ["dataframe_split"]:
        data = _split_rows(data)
    if not isinstance(data, list | dict):
        raise DataError(f"{given[0]} must be a list or an object")
    params = request.get("params") or {}
    if params not in ({}, {"explain": True}, {"explain": False}):
        raise DataError('params takes only "explain", which is true or false')
    return data, params.get("explain", False)


def _split_rows(table: Any) -> Any:
    match table:
        case {"columns": list(names), "data": list(rows)}:
            return by_column([str(name) for name in names], rows)
        case {"data": list(rows)} if "columns" not in table:
            return rows
    raise DataError('dataframe_split must hold the lists "columns" and "data"')


def _parse_csv(body: bytes) -> tuple[Any, bool]:
    lines = csv.reader(io.StringIO(body.decode("utf-8-sig"), newline=""), strict=True)
    names = next(lines, [])
    # With one column, an empty line is a null; with more, it is no row.
    rows = [[cell or None for cell in line or [""]] for line in lines if line or len(names) == 1]
    return by_column(names, rows), False


def _parse_parquet(body: bytes) -> tuple[Any, bool]:
    file = pyarrow.parquet.ParquetFile(io.BytesIO(body))
    if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
        raise DataError(f"it holds more than {MAX_PARQUET_CELLS:,} values")
    return file.read(), False


PARSERS = {"application/json": _parse_json, "text/csv": _parse_csv, "application/vnd.apache.parquet": _parse_parquet}
