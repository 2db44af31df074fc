"""`singe-ptx lint`."""

import argparse
import re
import sys
from contextlib import suppress
from typing import Any

from ..errors import ArgumentError, SingeError
from ..source import ptxas
from .expand import add_constants, constants_of


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("lint", help="check PTX files, with no GPU and no CUDA toolkit")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders, or - for standard input")
    parser.add_argument("--select", action="append", metavar="RULES", help="only these codes or prefixes, such as E,W1")
    parser.add_argument("--ignore", action="append", metavar="RULES", default=[], help="not these")
    parser.add_argument("--format", choices=("text", "json", "github"), default="text")
    parser.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")
    parser.add_argument(
        "--ptxas", action="store_true", help="also assemble, and report registers, shared memory and spills"
    )
    parser.add_argument("--arch", help="what --ptxas assembles for, such as sm_90a (default: the file's own target)")
    add_constants(parser, "take the files as templates, with this constant")
    parser.set_defaults(run=_run)


def _check_assembler(options: argparse.Namespace) -> None:
    if options.arch is not None and not (
        options.ptxas and re.fullmatch(r"sm_(75|[89][0-9]|1[0-9]{2})[af]?", options.arch)
    ):
        raise ArgumentError(
            f"--arch: expected a name from sm_75 on, such as sm_90a, together with --ptxas; got {options.arch!r}"
        )
    try:
        if options.ptxas:
            ptxas.executable()
    except SingeError as error:
        raise ArgumentError(f"--ptxas: {error}") from None


def _run(options: argparse.Namespace) -> int:
    from ..lint.files import reports
    from ..lint.output import FORMATS, printable
    from ..lint.rules import enabled_codes

    codes = enabled_codes(options.select or ["ALL"], options.ignore)
    _check_assembler(options)
    if options.constants and "-" in options.paths:
        raise ArgumentError("-D: expected files, whose imports lie beside them; got standard input")
    every = list(reports(options.paths, options.ptxas, options.arch, options.constants and constants_of(options)))
    findings = list({each.key: each for report in every for each in report.findings if each.code in codes}.values())
    errors = sum(finding.is_error for finding in findings)
    lines = [FORMATS[options.format](findings)]
    notes = [
        printable(f"{report.file}: {used.entry} on {assembly.arch}: {used}")
        for report in every
        for assembly in report.assemblies
        for used in assembly.resources
    ]
    if options.format == "text":
        checked = sum(report.file is not None for report in every)
        lines += *notes, f"{checked} file(s) checked: {errors} error(s), {len(findings) - errors} warning(s)"
    elif notes:
        print(*notes, sep="\n", file=sys.stderr)
    if output := "\n".join(filter(None, lines)):
        encoding = sys.stdout.encoding or "utf-8"
        with suppress(BrokenPipeError):  # the verdict stands, however little of it is read
            print(output.encode(encoding, "backslashreplace").decode(encoding))
    return int(bool(errors or (findings and options.strict)))
