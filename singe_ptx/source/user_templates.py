"""Expansion of a user's template: its imports, its limits, and its errors with their places."""

import os
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

from ..errors import CompileError
from . import text
from .templates import PTX_ROOT, Dialect, Unmet
from .text import Source

MAX_STEPS = 200_000  # numbers in ranges, turns of loops and calls of macros


class _Counting(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        for each in list(node.find_all((nodes.For, nodes.Macro))):
            step = nodes.ExprStmt(nodes.Call(nodes.EnvironmentAttribute("count"), [], [], None, None))
            each.body.insert(0, step.set_lineno(each.lineno).set_environment(self.environment))  # type: ignore[attr-defined]
        super().visit_Template(node, frame)


class _Expansion(Dialect):
    """Serves one expansion, so that it reads the files as they are now. A template's name is its path, as shown."""

    folder = ""
    code_generator_class = _Counting

    def __init__(self, path: Path) -> None:
        super().__init__(jinja2.FunctionLoader(lambda name: text.from_file(self.paths[name]).text + "\n"))
        self.paths, self._home, self._steps = {str(path): path}, path.parent, 0
        self.globals["range"] = self._range

    def join_path(self, template: str, parent: str) -> str:
        beside = [self._home] if self.is_shipped(parent) else [self.paths[parent].parent, self._home]
        for folder in *beside, PTX_ROOT:
            if (path := folder / template).is_file():
                name = f"ptx/{template}" if folder is PTX_ROOT else os.path.normpath(path)
                self.paths[name] = path
                return name
        raise Unmet(f"there is no {template} beside this file, nor in the package's ptx/")

    def is_shipped(self, name: str) -> bool:
        return self.paths[name].is_relative_to(PTX_ROOT)

    def count(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Unmet(f"the template is past the limit of {MAX_STEPS:,} steps of loops and macros")

    def _range(self, *bounds: int) -> range:
        numbers = range(*bounds)
        self.count(len(numbers[: MAX_STEPS + 1]))
        return numbers


def expand(path: Path, constants: Mapping[str, Any]) -> tuple[Source, dict[str, Any]]:
    expansion = _Expansion(path)
    try:
        source, exports = expansion.expand(str(path), constants)
    except CompileError:
        raise
    except jinja2.TemplateSyntaxError as error:
        raise CompileError(error.message or "bad syntax", error.name or str(path), error.lineno) from None
    except Exception as error:  # a template is code, and may raise anything
        places = [
            (template.name, template.get_corresponding_lineno(line))
            for frame, line in traceback.walk_tb(error.__traceback__)
            if (template := frame.f_globals.get("__jinja_template__"))
        ]
        own = [place for place in places if not expansion.is_shipped(place[0])]
        file, line = (own or places or [(str(path), None)])[-1]
        within = " (in {}:{})".format(*places[-1]) if own and own[-1] != places[-1] else ""
        raise CompileError(_reason(error) + within, file, line) from None
    text.require_size(len(source.text), source.name)
    return source, exports


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "macros or imports nest without end, or too deeply"
    if isinstance(error, jinja2.UndefinedError) and str(error).endswith("is undefined"):
        return f"{error}: if it is a constant, give it a value"
    return str(error) if isinstance(error, Unmet | jinja2.TemplateError) else f"{type(error).__name__}: {error}"
