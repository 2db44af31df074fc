"""Calls with mutated arguments. Each must give the right result or ArgumentError, and never a stray access."""

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.dtypes import NUMPY
from singe_ptx.kernels import registry
from singe_ptx.kernels.signature import Array
from tests.harness import laid_out, poisoned, run

_ARRAY_MUTATIONS = {
    "padded rows": lambda array: laid_out(array, pad=3),
    "misaligned": lambda array: laid_out(array, offset=1),
    "flat": lambda array: array.reshape(-1),
    "one short": lambda array: array.reshape(-1)[:-1],
    "a row fewer": lambda array: array[:-1],
    "a column fewer": lambda array: array[..., :-1],
    "twice the rows": lambda array: np.concatenate([array, array]),
    "no rows": lambda array: array[:0],
    "no columns": lambda array: array[..., :0],
    "another axis": lambda array: array[None],
    "an axis fewer": lambda array: array[0, ...] if len(array) else array,
    "transposed": lambda array: array.T,
    "every other column": lambda array: array[..., ::2],
    "one row repeated": lambda array: np.lib.stride_tricks.as_strided(array, strides=(0, *array.strides[1:])),
}
_ODD_SCALARS = (None, -1, 0, 1, 2, 3, 7, 2**31 - 1, 2**32, 0.5, True, "gelu")


def _mutate(draw, parameter, arguments):
    value = arguments.get(parameter.name)
    if not isinstance(parameter, Array):
        near = [value - 1, value + 1] if type(value) is int else []
        return draw(st.sampled_from([*near, *parameter.choices, *_ODD_SCALARS]))
    others = [each for each in arguments.values() if isinstance(each, np.ndarray)]
    kind = draw(st.sampled_from([*_ARRAY_MUTATIONS, "another dtype", "another argument", "missing"]))
    if kind == "missing":
        return None
    if kind == "another argument" or value is None or not value.ndim:
        return draw(st.sampled_from(others)) if others else None
    if kind == "another dtype":
        with np.errstate(all="ignore"):
            return value.astype(np.float64).astype(
                NUMPY[draw(st.sampled_from([*parameter.dtypes, "f16", "f64", "i32"]))]
            )
    return _ARRAY_MUTATIONS[kind](value)


def check_mutations(device, name, valid_arguments, check, examples=12):
    """`valid_arguments()` makes a fresh, small, valid call, by keyword.

    For a call that is accepted, `check(before, after)` must hold the arrays in `after` to what the contract makes of
    the arguments in `before`. Those have the same strides, and omitted parameters are left out of both.
    """
    parameters = registry.find(name).parameters

    @settings(max_examples=examples)
    @given(st.lists(st.sampled_from(parameters), max_size=2), st.data())
    def mutated_call(chosen, data):
        arguments = valid_arguments()
        for parameter in chosen:
            arguments[parameter.name] = _mutate(data.draw, parameter, arguments)
        arguments = {key: value for key, value in arguments.items() if value is not None}
        note(
            {
                key: (each.dtype, each.shape, each.strides) if isinstance(each, np.ndarray) else each
                for key, each in arguments.items()
            }
        )
        before = {key: _copy(value) if isinstance(value, np.ndarray) else value for key, value in arguments.items()}
        try:
            run(device, name, **arguments)
        except sp.ArgumentError as error:
            assert chosen, error
            assert str(error).startswith(f"{name}: ")
        else:
            check(before, arguments)

    mutated_call()


def memory_of(array):
    """All the elements from an array's first to its last, as the contracts that take sizes and strides see it."""
    span = (
        1
        + sum((length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True))
        // array.itemsize
    )
    return np.lib.stride_tricks.as_strided(array, (span if array.size else 0,), (array.itemsize,))


def _copy(array):
    """With the same strides, and with NaN in the gaps, as the device sees it."""
    memory = poisoned(len(memory_of(array)), array.dtype)
    copy = np.ndarray(array.shape, array.dtype, memory, strides=array.strides) if array.size else array.copy()
    copy[...] = array
    return copy
