"""The model file: a ZIP archive of one JSON document and plain arrays. docs/model-file.md describes it."""

import io
import json
import math
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.edges import Ragged
from gpuboost.data.encoding import Encoding
from gpuboost.errors import ModelFileError
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.model.forest import ARRAYS, Forest

if TYPE_CHECKING:
    from gpuboost.model.model import Model

FORMAT, VERSION = "gpuboost", 1
FACTS = ("params", "roles", "n_rows", "data_digest", "is_sparse", "too_fine")
CLASS_TYPES = {"boolean": bool, "integer": np.int64, "float": np.float64, "text": object}
MAX_BYTES = 1 << 34  # unpacked


def described(column: Column) -> dict[str, Any]:
    details = {} if column.kind == "number" else {"levels": column.levels, "level_type": column.level_type}
    return {"name": column.name, "kind": column.kind, **details}


def deciding(model: "Model") -> dict[str, Any]:
    """All but the trees that decides a prediction."""
    classes, encoding = model.classes, model.encoding
    return {
        "objective": model.objective,
        "base_margin": model.base_margin.tolist(),
        "classes": None if classes is None else classes.tolist(),
        "class_type": None if classes is None else next(k for k, v in CLASS_TYPES.items() if classes.dtype == v),
        "columns": [described(column) for column in encoding.columns],
        "named": encoding.is_named,
        "missing": repr(float(encoding.missing)),
    }


def to_bytes(model: "Model") -> bytes:
    history = {name: [v if math.isfinite(v) else None for v in values] for name, values in model.history.items()}
    header = {"format": FORMAT, "version": VERSION, **deciding(model), "history": history}
    header |= {name: getattr(model, name) for name in FACTS}
    arrays = {name: getattr(model.forest, name) for name in ARRAYS}
    arrays |= {"edges": model.edges.values.astype("<f8"), "edge_starts": model.edges.starts.astype("<i8")}
    members = {"model.json": json.dumps(header, allow_nan=False).encode()}
    members |= {f"{name}.bin": array.tobytes() for name, array in arrays.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # undated, so that one model is always the same bytes
    return buffer.getvalue()


def from_bytes(data: bytes, source: str) -> dict[str, Any]:
    """The fields of a Model."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES:,} bytes")
            header = json.loads(archive.read("model.json"))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] > VERSION:
                raise ModelFileError(
                    f"{source} has format version {header['version']}, and this release reads up to {VERSION}; "
                    "upgrade gpuboost"
                )
            types = ARRAYS | {"edges": "<f8", "edge_starts": "<i8"}
            return fields_of(header, {k: np.frombuffer(archive.read(f"{k}.bin"), v) for k, v in types.items()})
    except ModelFileError:
        raise
    except Exception as error:  # whatever the archive, the JSON or the arrays tripped over
        raise ModelFileError(f"{source} is damaged or is not a gpuboost model: {error}") from None


def level_fault(forest: Forest, columns: list[Column]) -> str | None:
    """Why the splits do not suit the columns, if they do not. Kernels index tables by members."""
    if any(column.kind not in ("number", "date", "category") for column in columns):
        return "a column is of an unknown kind"
    sizes = np.array([*(len(column.levels) * (column.kind == "category") for column in columns), 0])[forest.feature]
    nodes = np.repeat(np.arange(len(sizes)), forest.member_counts)
    is_rising = (np.diff(forest.members) > 0) | (np.diff(nodes) > 0)
    is_known = (forest.members >= 0) & (forest.members < sizes[nodes])
    if not is_rising.all() or not is_known.all() or ((sizes > 0) & (forest.member_counts == 0)).any():
        return "a split's levels are not those of its column"
    return None


def fields_of(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    encoding = Encoding([Column(**column) for column in header["columns"]], header["named"], float(header["missing"]))
    base_margin = np.array(header["base_margin"], np.float64).ravel()
    forest = Forest(len(base_margin), **{name: arrays[name] for name in ARRAYS})
    classes = None if header["classes"] is None else np.array(header["classes"], CLASS_TYPES[header["class_type"]])
    task = OBJECTIVES[header["objective"]].task
    expected = {"binary": 2, "multiclass": forest.outputs}.get(task)
    if (None if classes is None else len(classes)) != expected:
        raise ValueError("its classes do not suit its objective")
    if not np.isfinite(base_margin).all() or (task in ("binary", "ranking") and forest.outputs != 1):
        raise ValueError("its base margin does not suit its objective")
    if fault := forest.fault(len(encoding.columns)) or level_fault(forest, encoding.columns):
        raise ValueError(fault)
    return {
        "encoding": encoding,
        "objective": header["objective"],
        "classes": classes,
        "base_margin": base_margin,
        "forest": forest,
        "edges": Ragged(arrays["edges"], arrays["edge_starts"]),
        "history": {name: [math.nan if v is None else v for v in values] for name, values in header["history"].items()},
        **{name: header[name] for name in FACTS},
    }
