"""Names for the columns of results."""

from typing import Any

from gpuboost.data.tables import level_text


def class_text(label: Any) -> str:
    return str(label) if isinstance(label, bool) else level_text(label)


def distinct(names: list[str]) -> list[str]:
    """With underscores added to a name that came before."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
