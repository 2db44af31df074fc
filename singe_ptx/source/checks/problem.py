"""What a check reports."""

from typing import NamedTuple


class Problem(NamedTuple):
    at: int  # an offset in the source
    code: str  # of a lint rule
    message: str
    hint: str = ""  # where there is a better one than the rule's own
