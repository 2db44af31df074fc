"""Our dialect of Jinja, and the expansion of the files in ptx/."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from ..errors import CompileError
from .text import Source

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel, beside it in a checkout.
PTX_ROOT = _PACKAGE / "ptx" if (_PACKAGE / "ptx").is_dir() else _PACKAGE.parent / "ptx"

_TAGGED_LINE = re.compile("([^\x01]*)\x01([^\x02]*)\x02([0-9]+)\n")


class _TagLines(Extension):
    """Ends each line of literal text with its file and line number, which so survive macros and loops."""

    environment: "Dialect"

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "data":
                *lines, rest = token.value.split("\n")
                tagged = (
                    f"{line}\x01{self.environment.folder}{stream.name}\x02{token.lineno + i}\n"
                    for i, line in enumerate(lines)
                )
                token = Token(token.lineno, token.type, "".join(tagged) + rest)
            yield token


def _register_list(name: str, count: int, first: int = 0) -> list[str]:
    return [f"{name}{first + i}" for i in range(count)]


def _registers(name: str, count: int, first: int = 0) -> str:
    """A vector operand of numbered registers: registers("%a", 2, 4) is {%a4, %a5}."""
    return "{" + ", ".join(_register_list(name, count, first)) + "}"


def _when(guard: str | None) -> str:
    """What goes before an instruction that may have a guard."""
    return f"@{guard} " if guard else ""


def _layout(**regions: int | tuple[int, int]) -> SimpleNamespace:
    """The offset of each region, and the `bytes` of all. A region is its size, or (size, alignment), else 16."""
    offsets, end = {}, 0
    for name, region in regions.items():
        size, alignment = region if isinstance(region, tuple) else (region, 16)
        offsets[name] = end + -end % alignment
        end = offsets[name] + size
    return SimpleNamespace(**offsets, bytes=end)


class _Epilogue(NamedTuple):
    """As ptx/lib/epilogue.ptx describes it."""

    arch: int
    out: str
    act: str = "none"
    gated: int = 0
    bias: str = "none"
    residual: str = "none"
    scale: str = "none"

    @property
    def sum(self) -> str:
        return "f64" if self.out == "f64" else "f32"


class Unmet(Exception):
    """A template's `require` has failed."""


def _require(condition: Any, limit: str) -> str:
    if not condition:
        raise Unmet(limit)
    return ""


def _without_indent(value: Any) -> Any:
    # The line that calls a macro already holds the indent of the macro's first line.
    return value.lstrip(" ") if isinstance(value, str) and "\n" in value else value


class Dialect(jinja2.Environment):
    folder = "ptx/"  # goes before a template's name in messages

    def __init__(self, loader: jinja2.BaseLoader) -> None:
        # `{%` opens a PTX vector operand, so Jinja's own delimiters give way to preprocessor-like ones.
        super().__init__(
            loader=loader,
            line_statement_prefix="#",
            variable_start_string="${",
            variable_end_string="}",
            block_start_string="<%",
            block_end_string="%>",
            comment_start_string="<#",
            comment_end_string="#>",
            undefined=jinja2.StrictUndefined,
            keep_trailing_newline=True,
            auto_reload=False,
            finalize=_without_indent,
            extensions=[_TagLines],
        )
        self.globals.update(registers=_registers, register_list=_register_list, when=_when, min=min, max=max)
        self.globals.update(layout=_layout, require=_require, Epilogue=_Epilogue)

    def expand(self, name: str, constants: Mapping[str, Any]) -> tuple[Source, dict[str, Any]]:
        """The plain PTX, with the written place of each line, and the values that the template sets."""
        module = self.get_template(name).make_module(dict(constants))
        lines: list[str] = []
        origins: list[tuple[str, int]] = []
        for text, origin, number in _TAGGED_LINE.findall(f"{module}\x01{self.folder}{name}\x021\n"):
            # A macro call leaves its own indent behind as a line; a written blank line is empty.
            if text.strip() or (not text and lines and lines[-1] and origins[-1][0] == origin):
                lines.append(text := text.rstrip())
                origins += [(origin, int(number))] * (1 + text.count("\n"))
        exports = {key: value for key, value in vars(module).items() if key.isupper()}
        return Source("\n".join(lines).rstrip() + "\n", self.folder + name, tuple(origins)), exports


@cache
def _shipped() -> Dialect:
    return Dialect(jinja2.FileSystemLoader(PTX_ROOT))


def expand(file: str, constants: Mapping[str, Any]) -> tuple[Source, dict[str, Any]]:
    """Of `file`, a path under ptx/."""
    try:
        return _shipped().expand(file, constants)
    except Unmet as limit:
        raise CompileError(f"{limit}; got {dict(constants)}", f"ptx/{file}") from None
