import numpy as np
import pytest

from singe_ptx.kernels.pointwise.signatures import KERNELS
from tests.harness import assert_same_bits, assert_within, poisoned, random
from tests.mutation import check_mutations, memory_of
from tests.reference.activations import activate
from tests.reference.pointwise import BINARY, apply, gated, rounded, tensor_bound, ulps_off, unary_excess, wide
from tests.reference.precision import DTYPES

EXAMPLES = 20
SHAPE = (2, 3, 4)
TYPED = [kernel.name for kernel in KERNELS if kernel.name.rpartition("_")[2] in DTYPES]


def half(shape=SHAPE, seed=0):
    return random(shape, np.float16, seed)


def three_axes(array):
    return wide(array).reshape((1,) * (3 - array.ndim) + array.shape[-3:])


def tiled(array, like):
    batches, tokens, _ = three_axes(like).shape
    array = three_axes(array)
    return array[np.arange(batches) % len(array)][:, np.arange(tokens) % array.shape[1]]


def activated(combine):
    def result(input, output, act_x="none", act_y="none", act_out="none"):
        return activate(act_out, combine(activate(act_x, three_axes(input)), activate(act_y, three_axes(output))))

    return result


def lerp(input, output, factor, reversed=False):
    start, end = map(three_axes, (output, input) if reversed else (input, output))
    return (1 - three_axes(factor)) * start + three_axes(factor) * end


def embed(tokens, input, output):
    table = wide(input).reshape(-1, input.shape[-1] if input.ndim else 1)
    return np.vstack([table, np.zeros(table.shape[1])])[
        np.where((tokens >= 0) & (tokens < len(table)), tokens, len(table))
    ]


def with_batch(source, destination, source_batch, destination_batch):
    result = three_axes(destination)
    result[int(destination_batch)] = three_axes(source)[int(source_batch)]
    return result


def pair(**more):
    return {"input": half(), "output": half(seed=1), **more}


# For each tensor kernel: a valid call, the array that it writes, and that array's new values.
TENSOR = {
    "add": (lambda: pair(input=half((1, 3, 4))), "output", activated(np.add)),
    "mul": (lambda: pair(input=half((2, 1, 4))), "output", activated(np.multiply)),
    "add_activate": (lambda: pair(act_y="tanh"), "output", activated(np.add)),
    "mul_activate": (lambda: pair(act_x="silu"), "output", activated(np.multiply)),
    "activate": (lambda: {"x": half(), "act": "relu"}, "x", lambda x, act="none": activate(act, x)),
    "affine": (lambda: {"x": half(), "scale": 2.0, "bias": 1.0}, "x", lambda x, scale, bias: scale * wide(x) + bias),
    "blend": (
        lambda: pair(factor=random(4, np.float32)),
        "output",
        lambda factor, input, output: wide(factor).flat[0] * wide(input) + wide(factor).flat[1] * wide(output),
    ),
    "lerp": (lambda: pair(factor=half(4, 2)), "output", lerp),
    "gated_activation": (
        lambda: pair(input=half((2, 3, 8))),
        "output",
        lambda input, output, **act: gated(input, **act),
    ),
    "embed": (lambda: pair(tokens=np.int32([[0, 4, 5], [-1, 2, 2]]), input=half((5, 4))), "output", embed),
    "blit": (pair, "output", lambda input, output: wide(input)),
    "broadcast": (lambda: pair(input=half((1, 2, 4))), "output", lambda input, output: tiled(input, output)),
    "transpose": (
        lambda: pair(input=half((3, 2, 4))),
        "output",
        lambda input, output: three_axes(input).swapaxes(0, 1),
    ),
    "copy_tensor": (
        lambda: {"source": half(), "destination": half(seed=1)},
        "destination",
        lambda source, destination: wide(source),
    ),
    "copy_tensor_batch": (
        lambda: {"source": half(), "destination": half(seed=1), "source_batch": 1, "destination_batch": 0},
        "destination",
        with_batch,
    ),
    "fill": (lambda: {"x": half(), "value": 3}, "x", lambda x, value: np.full(x.shape, float(value))),
}


def test_no_kernel_is_left_out():
    assert sorted([*TYPED, *TENSOR]) == sorted(kernel.name for kernel in KERNELS)


@pytest.mark.parametrize("name", TYPED)
def test_typed_kernels(emulator, name):
    *prefix, operation, suffix = name.split("_")

    def valid_arguments():
        arguments = {"a": random(SHAPE, DTYPES[suffix]), "out": poisoned(SHAPE, DTYPES[suffix])}
        if operation in BINARY:
            arguments["b"] = random((3, 1) if prefix else SHAPE, DTYPES[suffix], 1)
        return arguments | ({"scale": 0.5} if operation == "scale" else {})

    def check(before, after):
        got, operands = after["out"], [before[key] for key in "ab" if key in before]
        if not prefix:
            count = int(before.get("n", got.size))
            assert_same_bits(memory_of(got)[count:], memory_of(before["out"])[count:])
            got, *operands = (memory_of(array)[:count] for array in (got, *operands))
        if operation in BINARY:
            assert not ulps_off(got, apply(operation, *operands)).any()
        elif operation == "scale":
            assert (ulps_off(got, apply("mul", *operands, np.float32(before["scale"]))) <= 1).all()
        else:
            assert (unary_excess(operation, *operands, got) <= 0).all()

    check_mutations(emulator, name, valid_arguments, check, EXAMPLES)


@pytest.mark.parametrize("name", TENSOR)
def test_tensor_kernels(emulator, name):
    valid_arguments, written, result = TENSOR[name]

    def check(before, after):
        got = after[written]
        if got.size:
            with np.errstate(all="ignore"):
                exact = result(**before).reshape(got.shape)
            if got.dtype in DTYPES.values():
                stored = wide(rounded(exact, got.dtype))
                exact = np.where(np.isfinite(stored), exact, stored)
                assert_within(got, exact, tensor_bound(np.nan_to_num(exact, posinf=0, neginf=0), got.dtype))
            else:
                assert_within(got, exact.astype(got.dtype), 0)

    check_mutations(emulator, name, valid_arguments, check, EXAMPLES)
