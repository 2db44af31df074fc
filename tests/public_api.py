"""What programs may rely on. `python -m tests.public_api` records it, for a release."""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import numpy as np

import singe_ptx as sp
from singe_ptx import cli, ops
from singe_ptx.kernels import registry
from singe_ptx.kernels.signature import REQUIRED, Array
from tests.operations import CALLS, arguments_of, results_of

RECORD = Path(__file__).with_suffix(".json")


def _parameters(function):
    """Each as "name", "name=default" or "*name=default", the last for one that goes only by keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return []
    marks = {
        inspect.Parameter.KEYWORD_ONLY: "*",
        inspect.Parameter.VAR_POSITIONAL: "...",
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    return [marks.get(p.kind, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}") for p in parameters]


def _python():
    for module in map(importlib.import_module, ("singe_ptx", "singe_ptx.ops", "singe_ptx.lint", "singe_ptx.weights")):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, _parameters(value) if callable(value) else []
            if inspect.isclass(value):
                own = {each for base in value.__mro__ if base.__module__.startswith("singe") for each in vars(base)}
                own |= {each.name for each in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else set()
                for member in sorted(each for each in own if not each.startswith("_")):
                    found = getattr(value, member, None)
                    yield f"{path}.{member}", _parameters(found) if callable(found) else []
    for member in "synchronize", "cache_info", "release_memory", "place", "name":
        if hasattr(sp.get_device(), member):
            yield f"device.{member}", []


def _kernels():
    for name, kernel in registry.kernels().items():
        yield (
            name,
            [
                "*" * each.keyword_only + each.name + ("" if each.default is REQUIRED else f"={each.default!r}")
                for each in kernel.parameters
            ],
        )


def _accepted():
    """The dtypes and choices that each kernel's parameters take."""
    for name, kernel in registry.kernels().items():
        values = (
            (each.name, each.dtypes if isinstance(each, Array) else each.choices or (each.type,))
            for each in kernel.parameters
        )
        yield name, [f"{parameter}:{value}" for parameter, taken in values for value in taken]


def _flags():
    commands = argparse.ArgumentParser().add_subparsers()
    for module in vars(cli).values():
        if hasattr(module, "add_commands"):
            module.add_commands(commands)
    for name, parser in commands.choices.items():
        actions = [(each.option_strings or [each.dest], each.choices or ()) for each in parser._actions]
        flags = [flag for names, _ in actions for flag in names]
        yield name, flags + [f"{names[0]}={choice}" for names, choices in actions for choice in choices]


def _result_dtypes():
    for name in CALLS:
        results = results_of(getattr(ops, name), name, arguments_of(name, np.asarray))
        yield name, [np.dtype(each.dtype).name for each in (results if isinstance(results, tuple) else [results])]


def _variables():
    text = "".join(path.read_text() for path in Path(sp.__file__).parent.rglob("*.py"))
    yield "read", sorted(set(re.findall(r'"(SINGE_PTX_\w+)"', text)))


PARTS = {
    "python": _python,
    "kernels": _kernels,
    "accepted": _accepted,
    "flags": _flags,
    "result dtypes": _result_dtypes,
    "variables": _variables,
}


def recorded(part):
    return json.loads(RECORD.read_text())[part]


if __name__ == "__main__":
    parts = (
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(find()))
        + "\n}"
        for part, find in PARTS.items()
    )
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n")
