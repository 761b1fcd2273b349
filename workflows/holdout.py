"""Which rows a version never saw. The record stored with each version lets a later run find them again."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from gpuboost.data.tables import read_column
from gpuboost.pipeline import Split
from gpuboost.workflows.settings import Data, Workflow
from gpuboost.workflows.sources import is_sparse

VALUE_OPTIONS = {"decimal", "date_format", "encoding", "na_values"}  # the ones that change what a cell means
SAMPLE_ROWS = 10_000
DISTINCT_SHARE = 0.9


@dataclass(frozen=True)
class Holdout:
    split: Split
    kinds: dict[str, str]  # of the split's columns: 7 and "007" hash differently
    options: dict[str, Any]
    continued: bool  # the model went on from another, whose rows are unknown

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "split": self.split.to_dict()}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        return cls(**{**record, "split": Split(**record["split"])})

    def obstacle(self, df: Any, data: Data) -> str | None:
        """Why the rows of `df` that the version never saw cannot be found; None if they can."""
        if self.continued:
            return "it continues an init_model, whose training rows are unknown"
        for name, kind in self.kinds.items():
            if name not in df.columns:
                return f"its rows were split by the column {name!r}, which is gone"
            if (now := _kind(df, name)) != kind:
                return f"its rows were split by the column {name!r}, which was a {kind} and is now a {now}"
        changed = [name for name, value in self.options.items() if getattr(data, name) != value]
        return f"its rows were read with another {changed[0]}" if changed else None

    def __str__(self) -> str:
        columns = ", ".join(map(str, self.split.columns[:3])) + (", ..." if len(self.kinds) > 3 else "")
        share = f"{self.split.fraction:.0%}"
        return f"{share} by a hash of {columns}" if self.split.cutoff is None else f"the latest {share} by {columns}"


def plan(df: Any, workflow: Workflow, features: list[str], champion: Holdout | None) -> Holdout:
    data = workflow.data
    if data.time:
        split = Split.plan(df, data.holdout, time=data.time)
    else:
        key = [data.group] if data.group else data.key or _default_key(df, data, features, champion)
        split = Split.plan(df, data.holdout, key=key)
    kinds = {name: _kind(df, name) for name in map(str, split.columns)}
    return Holdout(split, kinds, data.model_dump(include=VALUE_OPTIONS), "init_model" in workflow.train)


def stopping_split(train: Any, holdout: Holdout, fraction: float) -> Split:
    """Sets rows aside for early stopping, in the same manner as the holdout and independently of it."""
    split = holdout.split
    if split.cutoff is not None:
        return Split.plan(train, fraction, time=split.columns[0])
    return Split.plan(train, fraction, seed=split.seed + 1, key=list(split.columns))


def _default_key(df: Any, data: Data, features: list[str], champion: Holdout | None) -> list[str]:
    """Columns that keep a row on its side when a label is corrected, ids are renumbered or a column is added."""
    if champion and champion.split.cutoff is None and not champion.obstacle(df, data):
        return list(map(str, champion.split.columns))
    if any(is_sparse(df, name) for name in features):
        return features
    sample = df[features].partitions[0].map_partitions(lambda rows: rows.head(SAMPLE_ROWS)).compute()
    if len(sample.drop_duplicates()) >= DISTINCT_SHARE * len(sample):
        return features
    # So few combinations of features would put whole categories on one side.
    return [name for name in df.columns if name != data.target]


def _kind(df: Any, name: str) -> str:
    return "list" if is_sparse(df, name) else read_column(df._meta[name]).kind
