"""`singe_ptx.ops` as PyTorch operators, for torch.compile and CUDA graphs. They are for inference only.

Importing this module registers them as `torch.ops.singe_ptx.*`; it has each under the same name too.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch

from . import ops
from .errors import SingeError
from .ops.calling import OPERATIONS, SHAPES_ONLY, Array
from .ops.convolutions import Pair

__all__ = list(ops.__all__)

_SCHEMA_TYPES: dict[Any, str] = {
    Array: "Tensor",
    Array | None: "Tensor?",
    tuple[Array, Array]: "(Tensor, Tensor)",  # type: ignore[valid-type]
    Pair: "int[2]",
    int | None: "int?",
    **{each: each.__name__ for each in (int, float, bool, str)},
}
_library = torch.library.Library("singe_ptx", "DEF")


def _schema(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    parameters = (
        f"{_SCHEMA_TYPES[each.annotation]} {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        for each in signature.parameters.values()
    )
    return f"{function.__name__}({', '.join(parameters)}) -> {_SCHEMA_TYPES[signature.return_annotation]}"


def _traced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = SHAPES_ONLY.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        SHAPES_ONLY.reset(token)


def _no_gradient(name: str, *_: Any) -> NoReturn:
    raise SingeError(f"singe_ptx.{name} is for inference, and has no gradient; run it under torch.no_grad()")


def _register(name: str, function: Callable[..., Any]) -> Any:
    _library.define(_schema(function), tags=torch.Tag.pt2_compliant_tag)
    for backend in ("CPU", "CUDA"):
        _library.impl(name, function, backend)
    torch.library.register_fake(f"singe_ptx::{name}", partial(_traced, function), lib=_library)
    torch.library.register_autograd(f"singe_ptx::{name}", partial(_no_gradient, name), lib=_library)
    return getattr(torch.ops.singe_ptx, name).default


globals().update({name: _register(name, function) for name, function in OPERATIONS.items()})
