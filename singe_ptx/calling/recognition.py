"""Telling that a call is like an earlier one, in all that the checks and the plan depend on."""

import sys
from collections.abc import Callable
from operator import call
from typing import Any

from ..arguments.tensors import PLAIN_TYPES, is_watched
from ..array import DeviceArray

Values = tuple[Any, ...]
Names = tuple[str, ...]  # of the arguments that were passed by name
Recogniser = Callable[[Values, Names], list[Any] | None]

# Ours, which each have a `_fingerprint`, a `pointer` and an `_allocation`.
OWN_TYPES: set[type] = {DeviceArray}
_BY_VALUE = {int, bool, str, type(None)}


def fingerprint(values: Values, names: Names) -> tuple[tuple | None, list[Any]]:
    """The fingerprint, or None if there is no quick way, and the values with each array replaced by its address."""
    key: list[Any] = [names]
    late = []
    has_tensors = False
    for value in values:
        kind = type(value)
        if kind in PLAIN_TYPES:
            address, has_tensors = value.data_ptr(), True
            key += (
                value.dtype,
                value.shape,
                value.stride(),
                value.get_device(),
                value.requires_grad,
                value.is_neg(),
                address & 15 if address else None,
            )
            late.append(address)
            continue
        if kind in OWN_TYPES:
            key.append(value._fingerprint)
            late.append(value.pointer)
            continue
        if kind is float:
            key.append(kind)
        elif kind in _BY_VALUE:
            key += (kind, value)
        elif kind.__name__ == "dtype":  # torch's
            key.append(value)
        elif kind in (tuple, list) and all(type(item) is int for item in value):
            key += (kind, tuple(value))
        else:
            return None, late
        late.append(value)
    return None if has_tensors and is_watched() else tuple(key), late


def recogniser(example: Values, example_names: Names) -> Recogniser:
    """For a call on torch tensors, a test that is several times quicker than taking a fingerprint.

    It gives the values with each tensor replaced by its address, and only if the call has the example's fingerprint.
    """
    tensors = [i for i, value in enumerate(example) if type(value) in PLAIN_TYPES]
    are_alike = _tensor_guard([example[i] for i in tensors]) if tensors else None
    if not are_alike:
        return lambda values, names: None
    count, misalignments = len(example), [(i, example[i].data_ptr() & 15) for i in tensors]
    scalars = [i for i in range(count) if i not in tensors]
    own = [i for i in scalars if type(example[i]) in OWN_TYPES]
    scalars_key, _ = fingerprint(tuple(example[i] for i in scalars), ())
    count_modes = sys.modules["torch"]._C._len_torch_dispatch_stack  # the guard lets a tracing mode pass

    def recognise(values: Values, names: Names) -> list[Any] | None:
        if names != example_names or len(values) != count or count_modes():
            return None
        if not are_alike(*([values[i] for i in tensors] if scalars else values)):
            return None
        if scalars and fingerprint(tuple([values[i] for i in scalars]), ())[0] != scalars_key:
            return None
        late = [*values]
        for i, misalignment in misalignments:
            late[i] = address = values[i].data_ptr()
            if address & 15 != misalignment:
                return None
        for i in own:
            late[i] = values[i].pointer
        return late

    return recognise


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
