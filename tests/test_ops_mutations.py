"""Whatever is done to one argument of a function, the call is refused or its answer is right."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from tests.operations import CALLS, as_tensor, check, from_any, results_of

# Each of these changes what an array means, so an answer must be the reference's for the changed call.
RESHAPINGS = {
    "transposed": lambda array, axis: np.swapaxes(array, axis, -1).copy(),
    "shorter": lambda array, axis: np.delete(array, 0, axis),
    "halved": lambda array, axis: np.array_split(array, 2, axis)[0].copy(),
    "longer": lambda array, axis: np.concatenate([array, array.take([0], axis)], axis),
    "doubled": lambda array, axis: np.concatenate([array, array], axis),
    "without an axis": lambda array, axis: np.asarray(array.take(0, axis)),
    "stacked": lambda array, axis: np.stack([array, array], axis),
}
# These keep the elements in their order, so the answer may also be that of the call as it was.
SYNONYMS = {
    "flat": lambda array, axis: array.reshape(-1),
    "with an axis of 1": lambda array, axis: np.expand_dims(array, axis),
}
DTYPES = [np.float16, bfloat16, np.float32, np.float64, np.uint8, np.int32, np.int64, np.bool_]
SCALAR_TYPES = [
    np.uint8,
    np.int8,
    np.int64,
    np.float16,
    np.float64,
    float,
    bool,
    str,
    complex,
    np.asarray,
    lambda x: [x],
]
NOT_ARRAYS = [1, 1.5, "text", [1.0], object()]


def refused_or_right(name, function, arguments, *meanings, convert=np.copy):
    """`meanings` are the calls whose reference result would be right."""
    given = [convert(each) if isinstance(each, np.ndarray) and each.ndim else each for each in arguments]
    try:
        results = results_of(function, name, given)
    except sp.ArgumentError:
        return None
    faults = []
    for meaning in meanings:
        try:
            return check(name, results, from_any, meaning)
        except (AssertionError, IndexError, ValueError) as fault:
            faults.append(fault)
    raise AssertionError(f"{name} took {[getattr(each, 'shape', each) for each in arguments]}: {faults}")


def places(name, are_arrays):
    return [i for i, each in enumerate(CALLS[name][0]) if isinstance(each, np.ndarray) == are_arrays]


def replaced(arguments, place, value):
    return (*arguments[:place], value, *arguments[place + 1 :])


@pytest.mark.parametrize("name", ops.__all__)
@pytest.mark.parametrize("module", ["ops", "torch_ops"])
@settings(max_examples=12)
@given(data=st.data())
def test_a_change_of_shape_or_rank(name, module, data):
    if module == "torch_ops":
        pytest.importorskip("torch")
    function, arguments = getattr(importlib.import_module(f"singe_ptx.{module}"), name), CALLS[name][0]
    for place in places(name, are_arrays=True):
        kind = data.draw(st.sampled_from([*RESHAPINGS, *SYNONYMS]))
        axis = data.draw(st.integers(0, arguments[place].ndim - 1))
        changed = replaced(arguments, place, (RESHAPINGS | SYNONYMS)[kind](arguments[place], axis))
        if changed[place].ndim and changed[place].size:
            is_same = kind in SYNONYMS or np.array_equal(changed[place].squeeze(), arguments[place].squeeze())
            meanings = [changed, arguments] if is_same else [changed]
            refused_or_right(name, function, changed, *meanings, convert=np.copy if module == "ops" else as_tensor)


@pytest.mark.parametrize("name", ops.__all__)
@settings(max_examples=4)
@given(data=st.data())
def test_a_change_of_dtype(name, data):
    arguments = CALLS[name][0]
    for place in places(name, are_arrays=True):
        dtype = data.draw(st.sampled_from(DTYPES))
        changed = replaced(arguments, place, arguments[place].astype(np.float64).astype(dtype))
        refused_or_right(name, getattr(ops, name), changed, changed)


@pytest.mark.parametrize("name", ops.__all__)
def test_a_change_of_a_scalars_type(name):
    arguments = CALLS[name][0]
    for place in places(name, are_arrays=False):
        value = arguments[place]
        for kind in SCALAR_TYPES:
            if isinstance(value, str | tuple | None):
                values = [(tuple(map(kind, value)),) * 2] if isinstance(value, tuple) else [(1, 1), (b"none", None)]
            else:
                with np.errstate(all="ignore"):
                    cast = kind(np.asarray(value)[()])
                values = [(cast, cast.item() if isinstance(cast, np.generic) else cast)]
            for changed, meant in values:
                refused_or_right(
                    name, getattr(ops, name), replaced(arguments, place, changed), replaced(arguments, place, meant)
                )


@pytest.mark.parametrize("name", ops.__all__)
def test_something_else_in_place_of_an_array(name):
    arguments = CALLS[name][0]
    for place in places(name, are_arrays=True):
        for value in NOT_ARRAYS:
            changed = replaced(arguments, place, value)
            refused_or_right(name, getattr(ops, name), changed, changed)


@pytest.mark.parametrize("name", ops.__all__)
@pytest.mark.parametrize("module", ["ops", "torch_ops"])
def test_one_tensor_on_the_meta_device(torch, name, module):
    function, arrays = getattr(importlib.import_module(f"singe_ptx.{module}"), name), places(name, are_arrays=True)
    arguments = [as_tensor(each) if isinstance(each, np.ndarray) else each for each in CALLS[name][0]]
    for place in arrays if module == "ops" or len(arrays) > 1 else ():
        with pytest.raises(sp.ArgumentError, match="meta"):
            function(*replaced(arguments, place, arguments[place].to("meta")))


@pytest.mark.parametrize("name", ops.__all__)
def test_one_array_on_another_device(gpu, name):
    arrays = places(name, are_arrays=True)
    arguments = [sp.to_device(each) if isinstance(each, np.ndarray) else each for each in CALLS[name][0]]
    for place in arrays if len(arrays) > 1 else ():
        with pytest.raises(sp.ArgumentError, match="emulator"):
            getattr(ops, name)(*replaced(arguments, place, sp.to_device(arguments[place], "emulator")))
