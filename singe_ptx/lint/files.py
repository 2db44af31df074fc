"""Linting files and folders."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CompileError
from ..source import text, user_templates
from ..source.templates import PTX_ROOT
from ..source.tokens import END, Cursor
from .findings import Finding
from .linter import Assembled, assemble_source, lint_source
from .own_kernels import sources_using

STANDARD_INPUT = "-"


class Report(NamedTuple):
    file: str | None  # None for a folder that has no PTX
    findings: list[Finding]
    assemblies: list[Assembled]


def reports(
    paths: Iterable[str | os.PathLike[str]],
    ptxas: bool = False,
    arch: str | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Iterator[Report]:
    """One for each file; a folder stands for all the .ptx files below it. With `constants` they are templates."""
    for name in dict.fromkeys(each for path in paths for each in _files(os.fspath(path))):
        if name != STANDARD_INPUT and os.path.isdir(name):
            reason = "this folder has no .ptx file; links to other folders, and hidden ones, are not entered"
            yield Report(None, [Finding(name, 1, 1, "W501", reason)], [])
            continue
        try:
            sources = _sources(name) if constants is None else _expanded(name, constants)
        except CompileError as error:
            code = "E005" if error.line else "E001"
            yield Report(name, [Finding(error.file or name, error.line or 1, 1, code, error.reason)], [])
            continue
        findings = [finding for source in sources for finding in lint_source(source)]
        assemblies = [assemble_source(source, arch) for source in sources] if ptxas else []
        findings += (finding for assembly in assemblies for finding in assembly.findings)
        yield Report(name, sorted({finding.key: finding for finding in findings}.values()), assemblies)


def _files(name: str) -> list[str]:
    if name == STANDARD_INPUT or not os.path.isdir(name):
        return [name]
    found: list[str] = []
    for folder, inner, files in os.walk(name):
        inner[:] = [each for each in inner if not each.startswith(".")]
        found += (str(Path(folder, file)) for file in files if file.lower().endswith(".ptx"))
    return sorted(found) or [name]


def _expanded(name: str, constants: Mapping[str, Any]) -> list[text.Source]:
    """A file of macros expands to comments, and is checked where it is used."""
    source, _ = user_templates.expand(Path(name), constants)
    return [] if Cursor(source).token is END else [source]


def _sources(name: str) -> list[text.Source]:
    if name == STANDARD_INPUT:
        if sys.stdin is None:
            raise CompileError("standard input is closed", "<stdin>")
        return [text.from_bytes(sys.stdin.buffer.read(text.MAX_BYTES + 1), "<stdin>")]
    if os.path.isfile(name) and Path(name).resolve().is_relative_to(PTX_ROOT.resolve()):
        return sources_using(Path(name).resolve().relative_to(PTX_ROOT.resolve()).as_posix())
    return [text.from_file(Path(name))]
