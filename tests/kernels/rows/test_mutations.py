import numpy as np
import pytest

from singe_ptx.kernels.rows.signatures import KERNELS
from tests.harness import assert_same_bits, assert_within, poisoned, random
from tests.mutation import check_mutations, memory_of
from tests.reference import rows
from tests.reference.pointwise import ulp, wide
from tests.reference.precision import DTYPES

EXAMPLES = 20
SHAPE = (2, 3, 6)

# Each with the parameters that its reference takes after the rows.
TYPED = {
    "softmax": (rows.softmax, ()),
    "layernorm": (rows.layer_norm, ("eps", "gamma", "beta")),
    "rmsnorm": (rows.rms_norm, ("eps", "weight")),
}
IN_PLACE = {
    "softmax": (rows.softmax, ()),
    "layer_norm": (rows.layer_norm, ("eps", "w", "b")),
    "group_norm": (rows.layer_norm, ("eps", "w", "b")),
    "recenter": (rows.recenter, ()),
    "rms_norm": (rows.rms_norm, ("eps", "w", "b")),
    "l2_norm": (rows.l2_norm, ("eps",)),
}
ADD_NORMS = ("add_rms_norm", "add_layer_norm")
SUMS = ("sum", "mean", "sum_axis", "mean_axis")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a negative eps, or an empty mean, gives NaN


def assert_rows(got, exact):
    finite = np.where(np.isfinite(exact), exact, 0)
    assert_within(got, exact, ulp(exact, got.dtype) + 2e-5 * (np.abs(finite) + np.sqrt(np.mean(finite**2))))


def start_of(before, after, count):
    """The first elements of `out`, once the rest are known to be untouched."""
    assert_same_bits(memory_of(after["out"])[count:], memory_of(before["out"])[count:])
    return memory_of(after["out"])[:count]


def test_no_kernel_is_left_out():
    typed = [f"{name}_{suffix}" for name in (*TYPED, *SUMS) for suffix in DTYPES]
    assert sorted([*typed, *IN_PLACE, *ADD_NORMS, "topk"]) == sorted(kernel.name for kernel in KERNELS)


@pytest.mark.parametrize("suffix", DTYPES)
@pytest.mark.parametrize("name", SUMS)
def test_sums(emulator, name, suffix):
    def valid_arguments():
        return {"a": random(SHAPE, DTYPES[suffix]), "out": poisoned((2, 6) if "axis" in name else 1, DTYPES[suffix])}

    def check(before, after):
        a, sizes = before["a"], [before.get(key) for key in ("outer", "axis_size", "inner")]
        shape = (1, before.get("n", a.size), 1) if "axis" not in name else a.shape if None in sizes else sizes
        terms = wide(memory_of(a)[: int(np.prod(shape))]).reshape([int(size) for size in shape])
        exact, total = (
            each.sum(1).ravel() / (terms.shape[1] if "mean" in name else 1) for each in (terms, np.abs(terms))
        )
        assert_within(start_of(before, after, exact.size), exact, ulp(exact, a.dtype) / 2 + 2.0**-17 * total)

    check_mutations(emulator, f"{name}_{suffix}", valid_arguments, check, EXAMPLES)


@pytest.mark.parametrize("suffix", DTYPES)
@pytest.mark.parametrize("name", TYPED)
def test_typed_rows(emulator, name, suffix):
    reference, keys = TYPED[name]

    def valid_arguments():
        weights = {key: random(6, DTYPES[suffix], seed) for seed, key in enumerate(keys[1:], 1)}
        return {"input": random(SHAPE, DTYPES[suffix]), "out": poisoned(SHAPE, DTYPES[suffix]), **weights}

    def check(before, after):
        x, has_sizes = before["input"], "rows" in before and "cols" in before
        columns = int(before["cols"]) if has_sizes else x.shape[-1]
        got = start_of(before, after, int(before["rows"]) * columns if has_sizes else x.size)
        if got.size:
            rest = (before.get(key, 1e-5) if key == "eps" else memory_of(before[key])[:columns] for key in keys)
            assert_rows(got, reference(memory_of(x)[: got.size].reshape(-1, columns), *rest).ravel())

    check_mutations(emulator, f"{name}_{suffix}", valid_arguments, check, EXAMPLES)


@pytest.mark.parametrize("name", IN_PLACE)
def test_rows_in_place(emulator, name):
    reference, keys = IN_PLACE[name]

    def valid_arguments():
        shape = SHAPE[1:] if name == "group_norm" else SHAPE[2:]
        rest = {key: 1e-3 if key == "eps" else random(shape, np.float16, seed) for seed, key in enumerate(keys)}
        return {"x": random(SHAPE, np.float32), **rest}

    def check(before, after):
        if before["x"].size:
            exact = reference(np.atleast_1d(before["x"]), *(before[key] for key in keys))
            assert_rows(after["x"], exact.reshape(after["x"].shape))

    check_mutations(emulator, name, valid_arguments, check, EXAMPLES)


@pytest.mark.parametrize("name", ADD_NORMS)
def test_add_norms(emulator, name):
    def valid_arguments():
        arrays = {"input": random(SHAPE, np.float16), "residual": random(SHAPE, np.float32, 1)}
        affine = {"bias": random(6, np.float32, 3)} if "layer" in name else {"weight_offset": 1.0}
        return (
            arrays | affine | {"weight": random(6, np.float16, 2), "output": poisoned(SHAPE, np.float32), "eps": 1e-3}
        )

    def check(before, after):
        if before.pop("output").size:
            exact, total = getattr(rows, name)(**before)
            assert_rows(after["output"], exact.reshape(after["output"].shape))
            assert "residual" not in after or np.array_equal(after["residual"].ravel(), total.ravel(), equal_nan=True)

    check_mutations(emulator, name, valid_arguments, check, EXAMPLES)


def test_topk(emulator):
    def valid_arguments():
        return {
            "input": random(SHAPE, np.float16),
            "values": poisoned((2, 3, 2), np.float32),
            "indices": poisoned((2, 3, 2), np.int32),
        }

    def check(before, after):
        if after["values"].size:
            values, indices = rows.topk(before["input"], after["values"].shape[-1])
            values = values / values.sum(-1, keepdims=True) if before.get("renormalize") else values
            assert after["indices"].ravel().tolist() == indices.ravel().tolist()
            assert_rows(after["values"], values.reshape(after["values"].shape))

    check_mutations(emulator, "topk", valid_arguments, check, EXAMPLES)
