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
from .weights import QuantizedWeight
from .weights.for_torch import packing_of, weight_in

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
_MAY_BE_QUANTIZED = {"linear": ("weight",), "moe_layer": ("gate_up", "down")}
_BACKENDS = torch.DispatchKey.CPU, torch.DispatchKey.CUDA
_library = torch.library.Library("singe_ptx", "DEF")


def _schema(name: str, operation: Operation, keywords: tuple[str, ...] = ()) -> str:
    parameters, numbers = [], list(keywords)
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


def _define(name: str, schema: str, kernel: Callable[..., Any], traced: Callable[..., Any], updates: bool) -> Any:
    _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    operator = getattr(torch.ops.singe_ptx, name).default
    for backend in _BACKENDS:
        _library.impl(name, kernel, backend.name)
    torch.library.register_fake(f"singe_ptx::{name}", traced, lib=_library)
    if not updates:  # those that write refuse a tensor that needs a gradient
        _library.impl(name, _at_autograd(name, operator, kernel), "Autograd", with_keyset=True)
    return operator


def _also_quantized(name: str, operation: Operation, plain: Callable[..., Any]) -> Callable[..., Any]:
    """A second operator takes the bytes of each QuantizedWeight as a tensor, and its packing by keyword."""
    function, keys, names, second = (
        getattr(ops, name),
        _MAY_BE_QUANTIZED[name],
        operation.positional,
        f"{name}_quantized",
    )
    places = [(names.index(key), key) for key in keys]

    def restored(restore: Callable[[Any, str], Any], args: tuple[Any, ...], packings: dict[str, str]) -> list[Any]:
        texts = {place: packings.get(f"{key}_packing") for place, key in places}
        return [restore(each, text) if (text := texts.get(place)) else each for place, each in enumerate(args)]

    def kernel(*args: Any, **packings: str) -> Any:
        return function(*restored(weight_in, args, packings))

    def traced(*args: Any, **packings: str) -> Any:
        def stand_in(tensor: Any, text: str) -> Any:
            return tensor.new_empty(packing_of(text).shape, dtype=args[0].dtype)

        return _traced(operation, *restored(stand_in, args, packings))

    schema = _schema(second, operation, tuple(f"str {key}_packing=''" for key in keys))
    operator = _define(second, schema, kernel, traced, False)

    def call(*args: Any, **kwargs: Any) -> Any:
        for place, key in places:
            if type(args[place] if place < len(args) else kwargs.get(key)) is QuantizedWeight:
                break
        else:
            return plain(*args, **kwargs)
        given = {**dict(zip(names[: len(args)], args, strict=True)), **kwargs}
        for key in keys:
            if type(given.get(key)) is QuantizedWeight:
                given[key], given[f"{key}_packing"] = given[key]._for_torch
        return operator(**given)

    return functools.wraps(function)(call)


def _register(name: str, operation: Operation) -> Any:
    function, traced = getattr(ops, name), functools.partial(_traced, operation)
    either = [each.name for each in operation.signature.parameters.values() if each.annotation in _EITHER]
    is_plain = not either and operation.signature.return_annotation != OneOrTwo
    kernels = [each if is_plain else _adapted(each, operation) for each in (function, traced)]
    operator = _define(name, _schema(name, operation), kernels[0], kernels[1], bool(operation.updated))
    operator = operator if is_plain else functools.wraps(function)(_as_in_ops(operator, operation, either))
    return _also_quantized(name, operation, operator) if name in _MAY_BE_QUANTIZED else operator


globals().update({name: _register(name, operation) for name, operation in OPERATIONS.items()})
