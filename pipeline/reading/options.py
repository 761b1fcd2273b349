"""What the caller told `read`, and how names in a file are matched to the names asked for."""

import codecs
import difflib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuboost.errors import DataError, ParameterError


@dataclass(frozen=True)
class Options:
    """The arguments of `read` that bear on what a file means."""

    sep: str | None = None
    quote: str | None = None
    decimal: str | None = None
    header: bool | int | str | None = "infer"
    names: Sequence[str] = ()
    encoding: str = "utf-8"
    na_values: Sequence[str] = ()
    date_format: str | Mapping[str, str] | None = None
    dtype: Mapping[str, Any] = field(default_factory=dict)
    target: str | None = None
    model: Any = None
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    blocksize: int | None = None

    def __post_init__(self) -> None:
        if self.sep is not None and not (len(self.sep) == 1 and self.sep.isascii() and self.sep not in '"\r\n'):
            raise ParameterError(f"sep must be one ASCII character, not {self.sep!r}")
        if self.quote not in (None, '"', "'", ""):
            raise ParameterError(f"quote must be a double quote, a single quote or empty, not {self.quote!r}")
        if self.decimal not in (None, ".", ","):
            raise ParameterError(f'decimal must be "." or ",", not {self.decimal!r}')
        if self.header not in ("infer", None) and not (isinstance(self.header, int) and self.header >= 0):
            raise ParameterError(f"header must be true, false or the number of rows above it, not {self.header!r}")
        if not isinstance(self.dtype, Mapping):
            raise ParameterError(f'dtype must map columns to types, as in {{"zip": "category"}}, not {self.dtype!r}')
        if self.blocksize is not None and self.blocksize < 1:
            raise ParameterError(f"blocksize must be positive, not {self.blocksize!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ParameterError(f"encoding {self.encoding!r} is unknown") from None

    @property
    def features(self) -> list[str]:
        """The columns that the model needs."""
        return [column.name for column in self.model.columns] if self.model is not None else []

    @property
    def mentioned(self) -> list[str]:
        """Every column that the caller named."""
        dated = self.date_format if isinstance(self.date_format, Mapping) else {}
        target = [] if self.target is None else [self.target]
        return [*target, *self.features, *self.columns, *self.drop, *self.dtype, *dated]

    @property
    def spellings(self) -> list[str]:
        """The names that a header's are matched to: also the model's target and weights, which may be absent."""
        return [*self.mentioned, *(self.model.roles.values() if self.model is not None else [])]

    def select(self, found: Sequence[str], where: str) -> list[str]:
        """The columns to read, of those `found` in the file called `where`."""
        require(self.mentioned, found, where)
        kept = [*self.columns, *([] if self.target is None else [self.target])] if self.columns else found
        dropped = set(self.drop)
        return [name for name in dict.fromkeys(kept) if name not in dropped]


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def respelled(found: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """`found`, with each name that differs from a wanted one only in case, spaces or underscores spelled as wanted."""
    exact, present = dict.fromkeys(wanted), set(found)
    spelling = {folded(name): name for name in exact if name not in present}
    return [name if name in exact else spelling.get(folded(name), name) for name in found]


def require(wanted: Iterable[str], found: Sequence[str], where: str) -> None:
    """Each wanted column must be there, once."""
    present, doubled = set(), set()
    for name in found:
        if name in present:
            doubled.add(name)
        present.add(name)
    for name in wanted:
        if name in doubled:
            raise DataError(f"{where} has two columns called {name!r}; rename one, or give all in `names`")
        if name not in present:
            near = difflib.get_close_matches(name, found, n=1)
            hint = f" (did you mean {near[0]!r}?)" if near else ""
            headless = "; if its first row names them, pass header=True" if "column1" in present else ""
            raise DataError(f"{where} has no column {name!r}{hint}. Its columns are {_listed(found)}{headless}")


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name[:60]) for name in (names if len(names) <= 20 else [*names[:15], *names[-2:]])]
    return ", ".join(shown if len(names) <= 20 else [*shown[:-2], "...", *shown[-2:]])
