"""A checker for PTX that needs no GPU and no CUDA toolkit. `select` and `ignore` take rule codes or their starts."""

import os
from collections.abc import Iterable

from ..errors import ArgumentError, CompileError
from ..source.text import from_text
from .files import reports
from .findings import Finding
from .linter import lint_source
from .rules import enabled_codes

__all__ = ["Finding", "lint_paths", "lint_text"]


def lint_text(
    text: str, name: str = "<ptx>", *, select: Iterable[str] = ("ALL",), ignore: Iterable[str] = ()
) -> list[Finding]:
    """The findings in PTX text, in order of place. `name` is the file that they name."""
    codes = enabled_codes(select, ignore)
    if not isinstance(text, str):
        raise ArgumentError(f"lint_text: text: expected a str of PTX; got {type(text).__name__}")
    try:
        findings = lint_source(from_text(text, name, "UTF-8 with a byte-order mark" if text[:1] == "\ufeff" else ""))
    except CompileError as error:
        findings = [Finding(name, 1, 1, "E001", error.reason)]
    return [finding for finding in findings if finding.code in codes]


def lint_paths(
    *paths: str | os.PathLike[str],
    select: Iterable[str] = ("ALL",),
    ignore: Iterable[str] = (),
    ptxas: bool = False,
    arch: str | None = None,
) -> list[Finding]:
    """The findings in files, and in the .ptx files below folders. With `ptxas`, each is also assembled, for `arch`."""
    codes = enabled_codes(select, ignore)
    return [finding for report in reports(paths, ptxas, arch) for finding in report.findings if finding.code in codes]
