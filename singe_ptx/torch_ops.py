"""`singe_ptx.ops` as PyTorch operators, for torch.compile and CUDA graphs. They are for inference only.

Importing this module registers them as `torch.ops.singe_ptx.*`; it has each under the same name too.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from . import ops
from .dtypes import LONG_NAMES
from .errors import SingeError
from .hugging_face import register_with_transformers
from .ops.calling import OPERATIONS
from .ops.front import Array, Axes, DType, OneOrTwo, Operation, Pair, Updated, Zero

__all__ = ["register_with_transformers"]
__all__ += ops.__all__

# An operator has a parameter for the tensor, and one for the number.
_EITHER = {Array | float: "float", Array | int: "int"}
_SCHEMA_TYPES: dict[Any, str] = {
    Array: "Tensor",
    Array | None: "Tensor?",
    Updated: "Tensor({}!)",
    Updated | None: "Tensor({}!)?",
    tuple[Array, Array]: "(Tensor, Tensor)",  # type: ignore[valid-type]
    OneOrTwo: "Tensor[]",
    None: "()",
    Pair: "int[2]",
    Axes: "int[1]?",
    DType: "ScalarType?",
    Zero: "float",
    int | None: "int?",
    float | None: "float?",
    **{each: each.__name__ for each in (int, float, bool, str)},
}
_BACKENDS = torch.DispatchKey.CPU, torch.DispatchKey.CUDA
_library = torch.library.Library("singe_ptx", "DEF")


def _schema(name: str, operation: Operation) -> str:
    parameters, numbers = [], []
    for letter, each in zip("abcdefghijklmnopqrstuvwxyz", operation.signature.parameters.values(), strict=False):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.annotation in _EITHER:
            parameters.append(f"Tensor? {each.name}{default and '=None'}")
            numbers.append(f"{_EITHER[each.annotation]} {each.name}_number{default or '=0'}")
        else:
            parameters.append(f"{_SCHEMA_TYPES[each.annotation].format(letter)} {each.name}{default}")
    listed = ", ".join(parameters + ["*"] * bool(numbers) + numbers)
    return f"{name}({listed}) -> {_SCHEMA_TYPES[operation.signature.return_annotation]}"


def _traced(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    like = next(each for each in (*args, *map(kwargs.get, operation.arrays)) if isinstance(each, torch.Tensor))
    results = tuple(
        like.new_empty_strided(layout.shape, layout.strides, dtype=getattr(torch, LONG_NAMES[layout.dtype]))
        for layout in operation.sketch(args, kwargs).values()
    )
    return results[0] if len(results) == 1 else results or None


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, name: str, run: Callable[[], Any], *inputs: Any) -> Any:
        context.operator_name = name
        return tuple(results) if isinstance(results := run(), list) else results

    @staticmethod
    def backward(context: Any, *_: Any) -> NoReturn:
        name = context.operator_name
        raise SingeError(f"singe_ptx.{name} is for inference, and has no gradient; run it under torch.no_grad()")


def _at_autograd(name: str, operator: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`register_autograd` would take each call through the dispatcher, and into Python, a second time."""

    def redispatch(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys, *args, **kwargs)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys = keys & torch._C._after_autograd_keyset
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return _WithoutGradient.apply(name, functools.partial(redispatch, keys, args, kwargs), *args)
        if keys.highestPriorityTypeId() in _BACKENDS:  # nothing is tracing
            return function(*args, **kwargs)
        return redispatch(keys, args, kwargs)

    return kernel


def _adapted(function: Callable[..., Any], operation: Operation) -> Callable[..., Any]:
    """As the operator calls it: with numbers apart from tensors, and a list for one result or two."""
    is_listed = operation.signature.return_annotation == OneOrTwo

    def adapted(*args: Any, **numbers: Any) -> Any:
        given = dict(zip(operation.positional, args, strict=False))
        for name, number in numbers.items():
            if given.get(name.removesuffix("_number")) is None:
                given[name.removesuffix("_number")] = number
        results = function(**given)
        return results if not is_listed else list(results) if isinstance(results, tuple) else [results]

    return adapted


def _as_in_ops(operator: Any, operation: Operation, either: list[str]) -> Callable[..., Any]:
    """The other way: an operator with the function's own parameters and result."""
    names = operation.positional

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(names[: len(args)], args, strict=True)), **kwargs}
        for name in either:
            if given.get(name) is not None and not isinstance(given[name], torch.Tensor):
                given[f"{name}_number"], given[name] = given[name], None
        results = operator(**given)
        return results if not isinstance(results, list) else results[0] if len(results) == 1 else tuple(results)

    return call


def _register(name: str, operation: Operation) -> Any:
    function, traced = getattr(ops, name), functools.partial(_traced, operation)
    either = [each.name for each in operation.signature.parameters.values() if each.annotation in _EITHER]
    is_plain = not either and operation.signature.return_annotation != OneOrTwo
    _library.define(_schema(name, operation), tags=torch.Tag.pt2_compliant_tag)
    operator, kernel = (
        getattr(torch.ops.singe_ptx, name).default,
        function if is_plain else _adapted(function, operation),
    )
    for backend in _BACKENDS:
        _library.impl(name, kernel, backend.name)
    torch.library.register_fake(f"singe_ptx::{name}", traced if is_plain else _adapted(traced, operation), lib=_library)
    if not operation.updated:  # those that write refuse a tensor that needs a gradient
        _library.impl(name, _at_autograd(name, operator, kernel), "Autograd", with_keyset=True)
    return operator if is_plain else functools.wraps(function)(_as_in_ops(operator, operation, either))


globals().update({name: _register(name, operation) for name, operation in OPERATIONS.items()})
