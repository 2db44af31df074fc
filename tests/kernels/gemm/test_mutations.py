"""A mutated call is refused, or gives what the contract's formula does."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from singe_ptx.kernels import registry
from singe_ptx.kernels.gemm.signatures import KERNELS
from tests.harness import assert_close, assert_same_bits, random
from tests.kernels.gemm.products import dtypes_of
from tests.mutation import check_mutations, memory_of
from tests.reference.gemm import product, tolerance


def stored_transposed(name, operand):
    return f"transposed_{operand}" in name or "transposed_inputs" in name


def valid_arguments(name):
    (out_dtype, dtype), batch = dtypes_of(name), (2,) * ("bmm" in name)
    m, n, k = (1, 8, int(name[-4:])) if "matvec" in name else (8, 8, 8)
    arguments = {"out": random((*batch, m, n), out_dtype, 3)}
    for seed, (operand, shape) in enumerate((("lhs", (m, k)), ("rhs", (k, n)))):
        arguments[operand] = random(
            (*batch, *(shape[::-1] if stored_transposed(name, operand) else shape)), dtype, seed
        )
    extra = {"masked_rows": np.array([3, 9], np.int32), "beta": 0.5, "rows": m, "columns": n}
    names = [parameter.name for parameter in registry.find(name).parameters]
    return arguments | {key: value for key, value in extra.items() if key in names}


def matrices(memory, arguments, operand, shape, transposed):
    """The batch of `shape` that the scalars, or else the array's own strides, pick out of `memory`."""
    array, prefix = arguments[operand], "output" if operand == "out" else operand
    stored = (shape[0], shape[2], shape[1]) if transposed else shape
    strides = [1]
    for axis, key in ((-2, "row"), (-3, "batch")):
        has_own = array.ndim == arguments["rank"] >= -axis and array.shape[axis] > 1
        default = array.strides[axis] // array.itemsize if has_own else stored[axis + 1] * strides[0]
        strides.insert(0, arguments.get(f"{prefix}_{key}_stride", default))
    view = as_strided(memory, stored, [stride * array.itemsize for stride in strides])
    return view.swapaxes(1, 2) if transposed else view


def check(name, before, after):
    given = {key: int(value) if value is True else value for key, value in before.items()}
    given["rank"] = 2 + ("bmm" in name)
    flags = {}
    for operand in ("lhs", "rhs"):
        array = given[operand]
        flags[operand] = bool(given.get(f"transpose_{operand}")) or stored_transposed(name, operand)
        if array.size and array.shape[-1] > 1 and array.strides[-1] != array.itemsize:
            given[operand], flags[operand] = array.swapaxes(-1, -2), True
    out, lhs = given["out"], given["lhs"]
    if "matvec" in name:
        m, k = 1, int(name[-4:])
    else:
        m = given["rows"] if "rows" in given else out.shape[-2]
        k = given["reduction"] if "reduction" in given else lhs.shape[-2 if flags["lhs"] else -1]
    n = given["columns"] if "columns" in given else out.shape[-1]
    b = 1 if "bmm" not in name else given["output_len"] // max(m * n, 1) if "output_len" in given else len(out)

    expected, due = memory_of(out).astype(np.float64), np.zeros(len(memory_of(out)), bool)
    if b * m * n:
        exact = product(
            matrices(memory_of(lhs), given, "lhs", (b, m, k), flags["lhs"]),
            matrices(memory_of(given["rhs"]), given, "rhs", (b, k, n), flags["rhs"]),
        )
        indices = np.arange(len(due)).astype(f"u{out.itemsize}")
        places = matrices(indices, given, "out", (b, m, n), False)
        exact = given.get("alpha", 1) * exact + (given["beta"] * expected[places] if given.get("beta") else 0)
        valid = given["masked_rows"].reshape(-1)[:b] if "masked" in name else np.full(b, m)
        rows = np.arange(m) < valid[:, None]
        expected[places[rows]], due[places[rows]] = exact[rows], True
    shown = partial(as_strided, shape=out.shape)
    steps = np.array(out.strides) // out.itemsize
    expected, due = shown(expected, strides=8 * steps), shown(due, strides=steps)
    assert_close(after["out"][due], expected[due], tolerance(out.dtype, k))
    assert_same_bits(after["out"][~due], out[~due])


@pytest.mark.parametrize("name", [kernel.name for kernel in KERNELS])
def test_mutated_calls(emulator, name):
    check_mutations(emulator, name, partial(valid_arguments, name), partial(check, name), examples=8)
