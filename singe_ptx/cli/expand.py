"""`singe-ptx expand`, and the -D option that it shares with `lint`."""

import argparse
import ast
from pathlib import Path
from typing import Any

from ..devices.traits import TIERS


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "expand", help="print a template as plain PTX. A template is code: expand none that you distrust"
    )
    parser.add_argument("file", type=Path)
    add_constants(parser, "a constant: a Python literal, or else text")
    parser.set_defaults(run=_run)


def add_constants(parser: argparse.ArgumentParser, meaning: str) -> None:
    help = f"{meaning}. ARCH is {TIERS[-1]} unless it is given"
    parser.add_argument("-D", dest="constants", action="append", type=_constant, metavar="NAME=VALUE", help=help)


def constants_of(options: argparse.Namespace) -> dict[str, Any]:
    return {"ARCH": TIERS[-1]} | dict(options.constants or ())


def _constant(definition: str) -> tuple[str, Any]:
    name, equals, value = definition.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE; got {definition[:40]!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return name, value


def _run(options: argparse.Namespace) -> int:
    from ..source.user_templates import expand

    source, _ = expand(options.file, constants_of(options))
    source.require_ascii()
    print(source.text, end="")
    return 0
