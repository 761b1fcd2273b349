"""Cuts a text file into whole records, without reading it from the top, though quoted values hold line breaks."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, cast

from gpuboost.errors import DataError
from gpuboost.pipeline.reading.sources import File

MAX_RECORD = 1 << 25  # characters
_LOOKBACK = 1 << 20  # a quoted value longer than this may be cut by a border, which `chunks` then reports


@dataclass(frozen=True)
class Quoting:
    """A field is quoted if it starts with `quote`, after spaces; any other quote is an ordinary character."""

    separators: str = ""
    quote: str = ""
    escape: str = ""  # a backslash, or empty where quotes are doubled

    def is_open(self, text: str, was_open: bool = False) -> tuple[bool, bool]:
        """Whether `text` ends inside quotes, and whether that is so however it began.

        An even run of quotes changes nothing. An odd run at the start of a field opens or closes; anywhere else it
        closes or is ordinary, so what follows it is outside. Hence only the end of the text needs looking at.
        """
        q = self.quote
        if not q or q not in text:
            return was_open, False
        if self.escape:
            text = text.replace("\\\\", "__").replace(f"\\{q}", "__")
        padding = "" if " " in self.separators else " *+"
        flipped = False
        for run in re.finditer(rf"{q}(?<!{q}{q})(?:{q}{q})*+(?!{q})(?={padding}(.?))", text[::-1], re.S):
            if run[1] not in self.separators + "\r\n":
                return flipped, True
            flipped = not flipped
        return was_open != flipped, False

    @property
    def quoted_field(self) -> str:
        """A pattern for a quoted field with the spaces before it; its one group is the field."""
        q = self.quote
        if not q:
            return "((?!))"
        body = rf"[^{q}\\]++|\\[\s\S]|{q}{q}" if self.escape else rf"[^{q}]++|{q}{q}"
        return rf"(?<![^{re.escape(self.separators)}\n]){'' if ' ' in self.separators else ' *+'}({q}(?:{body})*+{q})"


@dataclass(frozen=True)
class Span:
    """The records of a file that start after the line holding byte `start`, up to the line holding byte `stop`."""

    file: File
    encoding: str
    quoting: Quoting = Quoting()
    start: int = 0
    stop: int | None = None

    def chunks(self, size: int, preamble: str = "") -> Iterator[str]:
        """Whole records, about `size` characters at a time, with "\\n" line ends and without the file's `preamble`."""
        with self.text() as stream:
            if not self.start and stream.read(len(preamble)) != preamble:
                raise DataError(f"the header of {self.file.name} has changed since `read` was called; call it again")
            while chunk := self.records(stream, size):
                yield chunk

    def records(self, stream: IO[str], size: int) -> str:
        """The next `size` characters and the rest of their last record."""
        chunk = stream.read(size)
        start = chunk.rfind("\n") + 1
        chunk += stream.readline(MAX_RECORD + 1) if start < len(chunk) else ""  # in place, as nothing else holds it
        length, lines = len(chunk) - start, [chunk]
        is_open, _ = self.quoting.is_open(chunk)
        while is_open and length <= MAX_RECORD and (line := stream.readline(MAX_RECORD + 1)):
            is_open, _ = self.quoting.is_open(line, True)
            length += len(line)
            lines.append(line)
        if is_open:
            hint = "; if values of over a megabyte span lines, raise `blocksize`" if self.stop else ""
            raise DataError(
                f'{self.file.name} has a quote that is never closed; if quotes are text, pass quote=""{hint}'
            )
        if length > MAX_RECORD:
            raise DataError(f"{self.file.name} has a line of more than the limit of {MAX_RECORD:,} characters")
        return "".join(lines)

    @contextmanager
    def text(self) -> Iterator[io.TextIOWrapper]:
        with self.file.open() as raw:
            if self.start or self.stop is not None:
                start = self._border(raw, self.start) if self.start else 0
                stop = None if self.stop is None else self._border(raw, self.stop)
                raw.seek(start)
                raw = raw if stop is None else cast(IO[bytes], _UpTo(raw, stop))
            try:
                yield io.TextIOWrapper(raw, "utf-8-sig" if is_utf8(self.encoding) else self.encoding)
            except UnicodeError:
                raise DataError(
                    f'{self.file.name} is not {self.encoding} text; give its `encoding`, such as "cp1252" or "utf-16"'
                ) from None

    def _border(self, raw: IO[bytes], offset: int) -> int:
        """Where the first record after `offset` starts. Latin-1 keeps characters and bytes in step."""
        q = self.quoting.quote
        reach = _LOOKBACK if q else 0
        while True:
            raw.seek(max(offset - reach, 0))
            before = (raw.read(min(offset, reach)) + raw.readline(MAX_RECORD)).decode("latin-1")
            is_open, certain = self.quoting.is_open(before)
            if certain or reach >= offset or not q or q not in before or q not in before.replace(q + q, ""):
                break
            reach *= 8
        while is_open and raw.tell() < offset + MAX_RECORD and (line := raw.readline(MAX_RECORD)):
            is_open, _ = self.quoting.is_open(line.decode("latin-1"), True)
        return raw.tell()


class _UpTo(io.BufferedIOBase):
    """A stream that ends at byte `stop`."""

    def __init__(self, stream: IO[bytes], stop: int):
        self._stream, self._stop = stream, stop

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._stop - self._stream.tell(), 0)
        return self._stream.read(left if size is None or size < 0 else min(size, left))

    read1 = read


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def split(whole: Span, blocksize: int | None, first: int = 0, most: int | None = None) -> list[Span]:
    """Spans of about `blocksize` bytes that cover the file, or `most` of them; no border is at or before `first`."""
    size = whole.file.size or 0
    if blocksize is None or not whole.file.seekable or not is_utf8(whole.encoding):
        return [whole]
    count = max(min(-(-size // blocksize), size // (first + 1)), 1)
    return [
        replace(whole, start=size * at // count, stop=size * (at + 1) // count if at + 1 < count else None)
        for at in spread(count, most or count)
    ]


def spread(count: int, most: int) -> list[int]:
    """At most `most` of the numbers below `count`, evenly from the first to the last."""
    return list(range(count)) if count <= most else [at * (count - 1) // (most - 1) for at in range(most)]
