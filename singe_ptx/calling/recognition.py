"""Telling that a call is like an earlier one, in all that the checks and the plan depend on."""

import sys
from collections.abc import Callable, Iterable
from itertools import compress
from operator import call
from typing import Any

from ..arguments.tensors import PLAIN_TYPES, is_watched
from ..array import DeviceArray

Values = tuple[Any, ...]
Names = tuple[str, ...]  # of the arguments that were passed by name
Recogniser = Callable[[Values, Names], bool]

# Ours, which each have a `_fingerprint`, a `pointer` and an `_allocation`.
OWN_TYPES: set[type] = {DeviceArray}
_BY_VALUE = {int, bool, str, type(None)}


def fingerprint(values: Iterable[Any], names: Names) -> tuple | None:
    """The call's kind, and the sizes of its tensors. None if there is no quick way."""
    key: list[Any] = [names]
    sizes: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in PLAIN_TYPES:
            address = value.data_ptr()
            sizes += (value.shape, value.stride())
            key += (
                value.dtype,
                value.get_device(),
                value.requires_grad,
                value.is_neg(),
                address & 15 if address else None,
            )
        elif kind in OWN_TYPES:
            key.append(value._fingerprint)
        elif kind is float:
            key.append(kind)
        elif kind in _BY_VALUE:
            key += (kind, value)
        elif kind.__name__ == "dtype":  # torch's
            key.append(value)
        elif kind in (tuple, list) and all(type(item) is int for item in value):
            key += (kind, tuple(value))
        else:
            return None
    return None if sizes and is_watched() else (tuple(key), *sizes)


def recogniser(example: Values, example_names: Names) -> Recogniser:
    """For a call on torch tensors, a test that is several times quicker than taking a fingerprint.

    It passes only calls with the example's fingerprint, but for the tensors' addresses, which it does not read.
    """
    is_tensor = [type(value) in PLAIN_TYPES for value in example]
    are_alike = _tensor_guard(list(compress(example, is_tensor))) if any(is_tensor) else None
    if not are_alike:
        return lambda values, names: False
    count, is_other = len(example), [not each for each in is_tensor]
    others_key = fingerprint(compress(example, is_other), example_names)
    count_modes = sys.modules["torch"]._C._len_torch_dispatch_stack  # the guard lets a tracing mode pass

    def has_like_tensors(values: Values, names: Names) -> bool:
        return names == example_names and len(values) == count and not count_modes() and are_alike(*values)

    def is_alike(values: Values, names: Names) -> bool:
        if len(values) != count or count_modes() or not are_alike(*compress(values, is_tensor)):
            return False
        return fingerprint(compress(values, is_other), names) == others_key

    return is_alike if any(is_other) else has_like_tensors


def _tensor_guard(tensors: list[Any]) -> Callable[..., bool] | None:
    """The test with which torch.compile matches its inputs. It is private, so another torch may lack it.

    It compares dispatch keys too, and so fails for a functionalised tensor, and under `torch.jit.trace`.
    """

    def guard(*each: Any) -> Any:
        guards = sys.modules["torch"]._C._dynamo.guards
        return guards.TensorGuards(*each, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    try:
        together = guard(*tensors)
        if together(*tensors):
            return together
        apart = [guard(tensor) for tensor in tensors]  # one guard for all refuses a tensor that is passed twice
        return lambda *each: all(map(call, apart, each))
    except (AttributeError, RuntimeError, TypeError):
        return None
