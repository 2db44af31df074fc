"""Findings: problems with their written place, less those that a comment suppresses."""

import re
from dataclasses import dataclass

from ..source.checks.problem import Problem
from ..source.text import Source
from .rules import RULES

_SUPPRESSION = re.compile(r"(?://|/\*).*?\bnoqa\b(?::\s*([EW][0-9]+(?:[\s,]+[EW][0-9]+)*))?")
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
    if comment and (not comment[1] or problem.code.startswith(tuple(comment[1].replace(",", " ").split()))):
        return None
    hint = problem.hint or RULES[problem.code].hint
    return Finding(*source.position(problem.at), problem.code, problem.message, hint, text)
