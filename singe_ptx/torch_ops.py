"""`singe_ptx.ops` as PyTorch operators, for torch.compile and CUDA graphs. They are for inference only.

Importing this module registers them as `torch.ops.singe_ptx.*`; it has each under the same name too.
"""

import inspect
from functools import partial
from typing import Any, NoReturn

import torch

from . import ops
from .dtypes import LONG_NAMES
from .errors import SingeError
from .ops.calling import OPERATIONS
from .ops.front import Array, DType, Operation, Pair

__all__ = list(ops.__all__)

_SCHEMA_TYPES: dict[Any, str] = {
    Array: "Tensor",
    Array | None: "Tensor?",
    tuple[Array, Array]: "(Tensor, Tensor)",  # type: ignore[valid-type]
    Pair: "int[2]",
    DType: "ScalarType?",
    int | None: "int?",
    **{each: each.__name__ for each in (int, float, bool, str)},
}
_library = torch.library.Library("singe_ptx", "DEF")


def _schema(name: str, signature: inspect.Signature) -> str:
    parameters = (
        f"{_SCHEMA_TYPES[each.annotation]} {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        for each in signature.parameters.values()
    )
    return f"{name}({', '.join(parameters)}) -> {_SCHEMA_TYPES[signature.return_annotation]}"


def _traced(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    results = tuple(
        args[0].new_empty_strided(layout.shape, layout.strides, dtype=getattr(torch, LONG_NAMES[layout.dtype]))
        for layout in operation.sketch(args, kwargs).values()
    )
    return results[0] if len(results) == 1 else results or None


def _no_gradient(name: str, *_: Any) -> NoReturn:
    raise SingeError(f"singe_ptx.{name} is for inference, and has no gradient; run it under torch.no_grad()")


def _register(name: str, operation: Operation) -> Any:
    _library.define(_schema(name, operation.signature), tags=torch.Tag.pt2_compliant_tag)
    for backend in ("CPU", "CUDA"):
        _library.impl(name, getattr(ops, name), backend)
    torch.library.register_fake(f"singe_ptx::{name}", partial(_traced, operation), lib=_library)
    torch.library.register_autograd(f"singe_ptx::{name}", partial(_no_gradient, name), lib=_library)
    return getattr(torch.ops.singe_ptx, name).default


globals().update({name: _register(name, operation) for name, operation in OPERATIONS.items()})
