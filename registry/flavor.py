"""The MLflow flavor: a folder with the model file, the code that scores it, and its environment."""

import importlib.metadata
import importlib.util
import os
import platform
import posixpath
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlflow
import mlflow.pyfunc
import pandas as pd
import yaml
from mlflow.models import Model as MLmodel
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import gpuboost
from gpuboost.errors import ModelFileError
from gpuboost.model import Model
from gpuboost.registry import protocol
from gpuboost.registry.scorer import Scorer, example_row, input_types

FLAVOR = "gpuboost"
MODEL_FILE = "model.gpuboost"
SERVING_PACKAGES = ("numba", "numpy", "pandas", "pyarrow", "scipy")
OUTPUT_TYPES = {"b": "boolean", "i": "long", "u": "long", "f": "double"}


def save_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    input_example: pd.DataFrame | None = None,
    metadata: dict[str, Any] | None = None,
    mlflow_model: MLmodel | None = None,
    validate_serving_input: bool = False,  # MLflow's `Model.log` reads this one, then passes it on
) -> None:
    """Write `model` as an MLflow model folder at `path`, which must be new or empty."""
    model = getattr(model, "model_", model)  # a fitted scikit-learn estimator
    target = Path(path).absolute()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise ModelFileError(f"{path} already exists and is not empty")
    target.parent.mkdir(parents=True, exist_ok=True)

    description = mlflow_model or MLmodel()
    description.signature = _signature(model)
    description.metadata = {**(metadata or description.metadata or {}), "input_columns": input_types(model)}
    description.add_flavor(FLAVOR, data=MODEL_FILE, task=model.task, fingerprint=model.fingerprint())
    mlflow.pyfunc.add_to_model(
        description, __name__, data=MODEL_FILE, code="code", conda_env="conda.yaml", python_env="python_env.yaml"
    )
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch, "model")
        _copy_code(draft / "code")
        _write_environment(draft)
        model.save(draft / MODEL_FILE)
        example = pd.DataFrame(example_row(model)) if input_example is None else input_example
        description.saved_input_example_info = _write_example(draft, example)
        description.save(draft / "MLmodel")
        draft.replace(target)


def log_model(
    model: Model, name: str = "model", *, registered_model_name: str | None = None, **options: Any
) -> ModelInfo:
    """Log `model` to the active run. `options` are those of `save_model` and of MLflow's `Model.log`."""
    return MLmodel.log(
        artifact_path=None,
        name=name,
        flavor=sys.modules[__name__],
        flavor_name=FLAVOR,
        registered_model_name=registered_model_name,
        model=model,
        validate_serving_input=False,
        **options,
    )


def load_model(model_uri: str | os.PathLike[str]) -> Model:
    """Load from a folder or any MLflow model URI. The code stored beside the model is neither fetched nor run."""
    with tempfile.TemporaryDirectory() as scratch:
        repository = get_artifact_repository(str(model_uri))
        if MODEL_FILE not in (posixpath.basename(file.path) for file in repository.list_artifacts("")):
            raise ModelFileError(f"{model_uri} is not a gpuboost model: it has no {MODEL_FILE}")
        return Model.from_bytes(Path(repository.download_artifacts(MODEL_FILE, scratch)).read_bytes(), str(model_uri))


def _load_pyfunc(path: str) -> Scorer:
    """MLflow's entry point for `mlflow.pyfunc.load_model` and `mlflow models serve`."""
    # MLflow has put code/ first on the path, where worker processes would import it in place of the installed release.
    shipped = Path(path).parent / "code"
    sys.path[:] = [entry for entry in sys.path if Path(entry) != shipped]
    scorer = Scorer(gpuboost.load(path))
    scorer.warm_up()
    protocol.adopt_scoring_server(__name__)
    return scorer


def _signature(model: Model) -> ModelSignature:
    """Outputs and parameters only: MLflow would cast the inputs of a signature, and refuse categories and nulls."""
    first, *others = model.prediction_names()
    outputs = [ColSpec(_prediction_type(model), first), *(ColSpec("double", name) for name in others)]
    return ModelSignature(outputs=Schema([*outputs]), params=ParamSchema([ParamSpec("explain", "boolean", False)]))


def _prediction_type(model: Model) -> str:
    return "double" if model.classes is None else OUTPUT_TYPES.get(model.classes.dtype.kind, "string")


def _copy_code(folder: Path) -> None:
    """Ship this release with the model. It is on no package index, so it cannot be a requirement."""
    for package in ("gpuboost", "gpuboost.pipeline", "gpuboost.registry", "gpuboost.workflows"):
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        source = Path(spec.origin).parent
        skipped = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(source, folder.joinpath(*package.split(".")), ignore=skipped, dirs_exist_ok=True)


def _write_example(folder: Path, example: pd.DataFrame) -> dict[str, str]:
    table = example.to_json(orient="split", index=False, date_format="iso", double_precision=15)
    (folder / "input_example.json").write_text(table)
    (folder / "serving_input_example.json").write_text(f'{{"dataframe_split": {table}}}')
    paths = {"artifact_path": "input_example.json", "serving_input_path": "serving_input_example.json"}
    return {**paths, "type": "dataframe", "pandas_orient": "split"}


def _write_environment(folder: Path) -> None:
    python = platform.python_version()
    pins = [f"mlflow-skinny=={mlflow.__version__}"]
    pins += [f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in SERVING_PACKAGES]
    conda = {"name": FLAVOR, "channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]}
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    (folder / "requirements.txt").write_text("\n".join(pins) + "\n")
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
