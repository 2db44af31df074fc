"""The lexer, and a cursor over its tokens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import CompileError
from .text import Source

MAX_NESTING = 64
END = "the end of the text"

# Possessive quantifiers keep this linear. An unclosed comment or string swallows the rest, so it is scanned once.
_TOKEN = re.compile(
    r"""
    (?: \s++ | //[^\n]*+ | /\*.*?\*/ | \#[ \t]*+(?:line[ \t]++)?[0-9]++[^\n]*+ )*+
    (   [A-Za-z_$%][\w$]*+ (?: \.\w++(?:::\w++)*+ )*+
      | 0[xXfFdDbB]\w++
      | (?: [0-9]++\.?+[0-9]*+ | \.[0-9]++ ) (?:[eE][+-]?[0-9]++)?+ \w*+
      | \.\w++(?:::\w++)*+
      | "(?:[^"\\\n]|\\[^\n])*+"?+
      | /\*.*+
      | << | >> | [<>=!]= | && | \|\|
      | . | \Z
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NAME_STARTS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$%")


def is_name(token: str) -> bool:
    return token[0] in _NAME_STARTS and token != "%" and token is not END


class Cursor:
    """Reads tokens one at a time, so that an error early in a long text is reported at once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._matches = _TOKEN.finditer(source.text)
        self._depth = 0
        self.token = ""
        self.at = 0
        self.advance()

    def advance(self) -> str:
        """Steps to the next token and returns the one that was current."""
        token = self.token
        if token is not END:
            match = next(self._matches)
            self.token = match[1] or END
            self.at = match.start(1)
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(f"'{token}'")
        self.advance()

    def name(self, what: str) -> str:
        if not is_name(self.token) or "." in self.token:
            raise self.unexpected(what)
        return self.advance()

    def unexpected(self, wanted: str) -> CompileError:
        if self.token.startswith("/*"):
            return self.error("this comment is never closed")
        found = END if self.token is END else ascii(self.token[:40])
        return self.error(f"expected {wanted}, found {found}")

    def error(self, reason: str, at: int | None = None) -> CompileError:
        return self.source.error(self.at if at is None else at, reason)

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise self.error(f"nesting is deeper than the limit of {MAX_NESTING} levels")
        self._depth += 1
        yield
        self._depth -= 1
