"""PTX text, and the way back from a place in it to the file and line where that was written."""

import codecs
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..errors import CompileError

MAX_BYTES = 32 * 2**20

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32", "UTF-32"),
    (codecs.BOM_UTF32_BE, "utf-32", "UTF-32"),
    (codecs.BOM_UTF16_LE, "utf-16", "UTF-16"),
    (codecs.BOM_UTF16_BE, "utf-16", "UTF-16"),
    (codecs.BOM_UTF8, "utf-8-sig", "UTF-8 with a byte-order mark"),
)
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")


class Position(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Source:
    """The text that a device gets. `origins` holds the written file and line of each line of an expanded template."""

    text: str
    name: str = field(default="<ptx>", compare=False)
    origins: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)
    encoding: str = field(default="", compare=False)  # how it was saved, where the driver would not take that

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_number(self, offset: int) -> int:
        """The line of `text` that holds the character at `offset`, from 1."""
        return bisect_right(self._line_starts, offset)

    def offset_of(self, number: int) -> int:
        """Of the first character that is not blank on line `number` of `text`."""
        number = min(max(number, 1), len(self._line_starts))
        line = self.line_text(number)
        return self._line_starts[number - 1] + len(line) - len(line.lstrip())

    def line_text(self, number: int) -> str:
        return self._lines[number - 1]

    def origin(self, number: int) -> tuple[str, int]:
        """Where line `number` of `text` was written."""
        return self.origins[min(number, len(self.origins)) - 1] if self.origins else (self.name, number)

    def position(self, offset: int) -> Position:
        number = self.line_number(offset)
        return Position(*self.origin(number), offset - self._line_starts[number - 1] + 1)

    def error(self, offset: int, reason: str) -> CompileError:
        error = CompileError(reason, *self.position(offset))
        error.offset = offset
        return error

    def foreign_characters(self) -> list[tuple[int, str]]:
        """Offset and description of each line's first character that the driver refuses, comments included."""
        found = []
        match = _NOT_ASCII.search(self.text)
        while match:
            character = match.group()
            if "\udc80" <= character <= "\udcff":
                shown = f"byte 0x{ord(character) - 0xDC00:02X}"
            else:
                shown = f"character {character!r} (U+{ord(character):04X})"
            found.append((match.start(), f"{shown} is not ASCII text, which PTX must be even in comments"))
            line_end = self.text.find("\n", match.end())
            match = _NOT_ASCII.search(self.text, line_end) if line_end >= 0 else None
        return found

    def require_ascii(self) -> None:
        for offset, reason in self.foreign_characters():
            raise self.error(offset, reason)


def from_text(text: str, name: str = "<ptx>", encoding: str = "") -> Source:
    """Text as editors and compilers leave it: with any line ending, a byte-order mark or a closing NUL."""
    require_size(len(text), name)
    text = text.removeprefix("\ufeff").rstrip("\0\x1a")
    if text.rstrip().endswith("\0"):
        text = text.rstrip().rstrip("\0")
    if "\0" in text:
        raise CompileError("this is a binary file, not PTX text", name)
    if not text.strip():
        raise CompileError("there is no PTX here: it is empty", name)
    return Source(text.replace("\r\n", "\n").replace("\r", "\n"), name, encoding=encoding)


def from_bytes(data: bytes, name: str) -> Source:
    require_size(len(data), name)
    codec, encoding = _encoding_of(data)
    try:
        text = data.decode(codec, "surrogateescape")
    except UnicodeDecodeError:
        raise CompileError("this is a binary file, not PTX text", name) from None
    return from_text(text, name, encoding)


def from_file(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CompileError(f"cannot read the file: {error.strerror}", str(path)) from None
    return from_bytes(data, str(path))


def _encoding_of(data: bytes) -> tuple[str, str]:
    for mark, codec, encoding in _MARKS:
        if data.startswith(mark):
            return codec, encoding
    even, odd = data[0:64:2], data[1:64:2]
    if len(odd) > 1 and all(even) and not any(odd):
        return "utf-16-le", "UTF-16"
    if len(odd) > 1 and all(odd) and not any(even):
        return "utf-16-be", "UTF-16"
    return "utf-8", ""


def require_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise CompileError(f"the text is larger than the limit of {MAX_BYTES >> 20} MiB", name)
