"""The workflow file. Every mistake in it is reported, with its key, before any work starts."""

import hashlib
import json
import os
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gpuboost.errors import ParameterError
from gpuboost.params import Params, nearest


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    assert info.context
    return path if "://" in path else os.path.normpath(info.context["folder"] / os.path.expanduser(path))


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Location = Annotated[str, Field(min_length=1), AfterValidator(_beside_the_file)]
Locations = Annotated[list[Location], BeforeValidator(_as_list), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class ReadOptions(Table):
    """The options of `gpuboost.pipeline.read`."""

    format: Literal["csv", "tsv", "parquet", "libsvm"] | None = None
    sep: str | None = None
    quote: str | None = None
    decimal: str | None = None
    header: bool | int | None = None
    names: Names | None = None
    encoding: str | None = None
    na_values: Names | None = None
    date_format: str | dict[str, str] | None = None
    dtype: dict[str, str] | None = None
    blocksize: int | str | None = None
    storage_options: dict[str, Any] | None = Field(default=None, repr=False)

    def read_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(ReadOptions.model_fields), exclude_none=True)


class Data(ReadOptions):
    path: Locations
    target: str
    features: Names | None = None
    drop: Names = []
    categorical: Names = []
    weight: str | None = None
    group: str | None = None
    holdout: Share = 0.2
    validation: Share = 0.15  # of the rows that are not held out; set aside only for early stopping
    key: Names | None = None
    time: str | None = None

    @model_validator(mode="after")
    def _roles_agree(self) -> Self:
        if self.features is not None and self.drop:
            raise ValueError("give features or drop, not both")
        if self.target in (self.features or []):
            raise ValueError(f"the target {self.target!r} cannot be one of the features")
        if self.group and self.time:
            raise ValueError("give group or time, not both: a query's rows must stay on one side of the split")
        return self


class Promote(Table):
    metric: str | None = None
    min_gain: Annotated[float, Field(ge=0)] = 0.0

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: str) -> str:
        Params.of(eval_metric=name)
        return name


class Score(ReadOptions):
    path: Locations
    output: Location
    keep: Names | None = None

    @field_validator("output")
    @classmethod
    def _folder_or_known_format(cls, output: str) -> str:
        if Path(output).suffix.lower() not in ("", ".csv", ".parquet"):
            raise ValueError("this must be a .csv file, a .parquet file, or a folder with no dot in its name")
        return output


class Cluster(Table):
    address: str | None = Field(default=None, repr=False)


class Workflow(Table):
    name: Annotated[str, Field(pattern=r"^\w([\w. -]*\w)?$", max_length=100)]
    schedule: str | None = None
    timezone: str = "UTC"
    retries: Annotated[int, Field(ge=0, le=20)] = 2
    retry_seconds: Annotated[float, Field(ge=0)] = 60.0
    timeout_seconds: Annotated[float, Field(gt=0)] | None = None
    plots: bool = True
    work_dir: Location = Field(default=".gpuboost", validate_default=True)
    data: Data
    train: dict[str, Any] = {}
    promote: Promote = Promote()
    score: Score | None = None
    cluster: Cluster = Cluster()

    @field_validator("schedule")
    @classmethod
    def _valid_cron(cls, line: str) -> str:
        try:
            next(CronSim(line, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{line!r} is not a cron line that ever fires ({error})") from None
        return line

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError):
            raise ValueError(f"{name!r} is not a time zone such as 'Europe/Paris'") from None
        return name

    @field_validator("train")
    @classmethod
    def _valid_parameters(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if "checkpoint" in params:
            raise ValueError("checkpoint cannot be set: a workflow keeps its own, under work_dir")
        if isinstance(params.get("init_model"), str):
            params = {**params, "init_model": _beside_the_file(params["init_model"], info)}
        Params.of(**params)
        return params

    @property
    def device(self) -> str:
        return self.train.get("device", "auto")

    @property
    def folder(self) -> Path:
        """Holds this workflow's locks and checkpoint."""
        folder = Path(self.work_dir, self.name)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def digest(self, *tables: str) -> str:
        """A digest of the settings in `tables`. Credentials are left out."""
        secret = {"storage_options"}
        settings = self.model_dump(include=set(tables), exclude={"data": secret, "score": secret}, exclude_none=True)
        return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()


def load(path: str | os.PathLike[str]) -> Workflow:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        return Workflow.model_validate(table, context={"folder": Path(path).absolute().parent})
    except ValidationError as error:
        raise ParameterError("\n".join(f"{path}: {_explain(mistake)}" for mistake in error.errors())) from None
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise ParameterError(f"{path}: {error}") from None


def _explain(mistake: Any) -> str:
    *tables, last = keys = [key for key in mistake["loc"][:2] if isinstance(key, str)]
    problem = mistake["msg"].removeprefix("Value error, ")
    if mistake["type"] == "missing":
        problem = "this key is required"
    elif mistake["type"] == "string_pattern_mismatch":
        problem = "use only letters, digits, spaces, '.', '_' and '-'"
    elif mistake["type"] == "extra_forbidden":
        owner: Any = Workflow.model_fields[tables[0]].annotation if tables else Workflow
        known = (get_args(owner) or [owner])[0].model_fields
        problem = "unknown key" + (nearest(last, known) or f"; use {', '.join(known)}")
    return f"{'.'.join(keys)}: {problem}"
