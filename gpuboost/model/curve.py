"""Follows the metrics of further rows through a fit, which itself validates on one set."""

from typing import TYPE_CHECKING, Any

from gpuboost.data.rows import Rows
from gpuboost.model.forest import ARRAYS, Forest
from gpuboost.params import listed

if TYPE_CHECKING:
    from gpuboost.learning.boosting import Progress


class Curve:
    """A callback that fills `history`. The rows are encoded once, and each tree scores them once."""

    def __init__(self, rows: Rows, metrics: Any) -> None:
        self.rows, self.metrics, self.trees = rows, listed(metrics), 0
        self.history: dict[str, list[float]] = {}

    def __call__(self, progress: "Progress") -> None:
        model, rows = progress.model(), self.rows
        if not self.history:
            self.device, self.matrix = model.encoded(rows.X)
            self.margins = model.constant().margins(rows.X, rows.base_margin, None)[1]
            self.targets = model.targets(self.device, rows, self.matrix.rows)
            self.scorer = model.scorer(self.device, self.metrics or [model.default_metric])
        self.device.add_trees(trees_from(model.forest, self.trees), self.matrix, self.margins)
        self.trees = len(model.forest)
        for name, value in self.scorer.report([self.scorer.summarise(self.margins, self.targets)]).items():
            self.history.setdefault(name, []).append(value)


def trees_from(forest: Forest, first: int) -> Forest:
    node = forest.starts[first]
    starts = {"starts": first, "members": forest.member_counts[:node].sum()}
    arrays = {name: getattr(forest, name)[starts.get(name, node) :] for name in ARRAYS}
    return Forest(forest.outputs, **arrays | {"starts": arrays["starts"] - node})
