"""Findings: problems with their written place, less those that a comment suppresses."""

import re
from dataclasses import dataclass

from ..source.checks.problem import Problem
from ..source.text import Source
from .rules import RULES

_SUPPRESSION = re.compile(r"(?://|/\*).*?\bnoqa\b(?:\s*(?:\*/|$)|:?([\w\s,-]*))", re.IGNORECASE)
_LONGEST_LINE = 2000  # only this much of the end of a line is searched for a comment


@dataclass(frozen=True, order=True)
class Finding:
    """`line` and `column` count from 1. `text` is the source line, or empty for a finding about a whole file."""

    file: str
    line: int
    column: int
    code: str
    message: str
    hint: str = ""
    text: str = ""

    @property
    def is_error(self) -> bool:
        return self.code[0] == "E"

    @property
    def key(self) -> tuple[str, int, str, str]:
        """The same for all the copies that a template makes of one written line."""
        return self.file, self.line, self.code, self.message

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.code} {self.message}"


def placed(source: Source, problem: Problem) -> Finding | None:
    text = source.line_text(source.line_number(problem.at))
    comment = _SUPPRESSION.search(text[-_LONGEST_LINE:]) if "noqa" in text[-_LONGEST_LINE:] else None
    if comment and (comment[1] is None or _names(comment[1], problem.code)):
        return None
    hint = problem.hint or RULES[problem.code].hint
    return Finding(*source.position(problem.at), problem.code, problem.message, hint, text)


def _names(listed: str, code: str) -> bool:
    """A word that is no rule, such as the start of a reason, suppresses nothing."""
    words = listed.replace(",", " ").split()
    return any(word == RULES[code].name or (len(word) > 1 and code.startswith(word.upper())) for word in words)
