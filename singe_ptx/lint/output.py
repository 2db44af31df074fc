"""The output formats. File names and source text are data in each: they cannot start a command or move a cursor."""

import json
from collections.abc import Callable
from dataclasses import asdict

from .findings import Finding
from .rules import RULES

_SHOWN = 160  # characters of a source line


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _excerpt(finding: Finding) -> tuple[str, int]:
    """The part of the line around the finding, and the finding's place in it."""
    start = max(0, finding.column - _SHOWN // 2) if len(finding.text) > _SHOWN else 0
    before, rest = finding.text[start : finding.column - 1], finding.text[finding.column - 1 : start + _SHOWN]
    before, rest = (printable(part.replace("\t", "    ")) for part in (before, rest))
    return before + rest, len(before)


def _text(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(printable(str(finding)))
        if finding.text:
            excerpt, indent = _excerpt(finding)
            lines += [f"{finding.line:5} | {excerpt}", f"{'':5} | {' ' * indent}^"]
        if finding.hint:
            lines.append(f"{'':5} = hint: {printable(finding.hint)}")
    return "\n".join(lines)


def _json(findings: list[Finding]) -> str:
    extra = (
        {"rule": RULES[each.code].name, "severity": _severity(each), "text": each.text[:1000]} for each in findings
    )
    return json.dumps([asdict(finding) | more for finding, more in zip(findings, extra, strict=True)], indent=2)


def _github(findings: list[Finding]) -> str:
    def escaped(text: str, special: str) -> str:
        return printable("".join(f"%{ord(each):02X}" if each in special else each for each in text))

    data, key = "%\r\n", "%\r\n:,"
    return "\n".join(
        f"::{_severity(each)} title={each.code} {RULES[each.code].name},file={escaped(each.file, key)},"
        f"line={each.line},col={each.column}::{escaped(each.message, data)}"
        for each in findings
    )


def _severity(finding: Finding) -> str:
    return "error" if finding.is_error else "warning"


FORMATS: dict[str, Callable[[list[Finding]], str]] = {"text": _text, "json": _json, "github": _github}
