"""Reading a user's PTX. It goes to the device as it is, unless it was given as a template."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import ArgumentError
from ..kernels.plan import Code
from ..source import text
from ..source.parser import parse
from ..source.syntax import Function
from ..source.text import Source


def plain_code(ptx: str | os.PathLike[str], entry: str | None) -> Code:
    if isinstance(ptx, os.PathLike):
        source = text.from_file(Path(ptx))
    elif not isinstance(ptx, str):
        raise ArgumentError(f"from_ptx: source: expected a Path, or a str of PTX text; got {type(ptx).__name__}")
    elif ptx.lower().endswith(".ptx") and "\n" not in ptx:
        raise ArgumentError(f"from_ptx: source: a str is taken as PTX text; to load a file, pass Path({ptx!r})")
    else:
        source = text.from_text(ptx)
    return Code(source, _chosen(source, entry, "from_ptx"))


def expanded_code(path: str | os.PathLike[str], entry: str | None, constants: Mapping[str, Any], tier: int) -> Code:
    from ..source.user_templates import expand  # Jinja is slow to import

    if not isinstance(path, str | os.PathLike) or set(os.fspath(path)) & set("\n\0"):
        got = "text" if isinstance(path, str) else type(path).__name__
        raise ArgumentError(f"from_template: path: expected the path of a file; got {got}")
    source, exports = expand(Path(path), {"ARCH": tier, **constants})
    return Code(source, _chosen(source, entry, "from_template"), exports)


def _chosen(source: Source, name: str | None, caller: str) -> Function:
    source.require_ascii()
    entries = parse(source).entries
    chosen = [entry for entry in entries if name in (None, entry.name)]
    if len(chosen) != 1:
        names = ", ".join(entry.name for entry in entries) or "it has none"
        raise ArgumentError(f"{caller}: entry: expected the name of one entry of {source.name} ({names}); got {name!r}")
    return chosen[0]
