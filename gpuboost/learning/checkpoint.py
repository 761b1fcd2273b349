"""A folder that holds a fit's latest finished rounds."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from gpuboost.model import Model, load

if TYPE_CHECKING:
    from gpuboost.learning.boosting import Progress

SHARE_OF_TIME = 0.05


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path, self.due = Path(folder) / "checkpoint.gpuboost", 0.0

    def load(self) -> Model | None:
        return load(self.path) if self.path.exists() else None

    def save(self, model: Model) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        model.save(self.path)

    def __call__(self, progress: "Progress") -> None:
        """As a callback: saves as often as a twentieth of the time allows, and after the last round."""
        began = time.monotonic()
        if began >= self.due or progress.rounds == progress.total:
            self.save(progress.model())
            self.due = began + (time.monotonic() - began) / SHARE_OF_TIME
