"""A plan that is picked from a range of counts is the very one that its count gets alone."""

import operator
from math import gcd

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.arguments.operand import Operand
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels.arithmetic import cdiv, divisor, power_of_two_above
from singe_ptx.kernels.packed.packing import Packing
from singe_ptx.kernels.varying import Counts
from singe_ptx.ops import ranges
from singe_ptx.ops.calling import OPERATIONS
from tests.operations import CALLS


class Shaped:
    """An array with no memory."""

    __dlpack__ = None

    def __init__(self, layout):
        self.layout = layout

    def _operand(self):
        return Operand(0, self.layout, None)


def array(*shape, dtype="bf16", strides=None):
    return Shaped(Layout(dtype, shape, strides) if strides else Layout.compact(dtype, *shape))


def packed(format, *shape, **options):
    return Shaped(Packing(format, shape, shape[-1] // 128, **options).layout())


def f32(*shape):
    return array(*shape, dtype="f32")


def i32(*shape):
    return array(*shape, dtype="i32")


WEIGHT, CACHE = array(6144, 4096), array(100, 16, 8, 128)
EXPERTS = array(16, 1024, 1024), array(16, 1024, 512)
LAYERS = {
    "linear": lambda n: (array(n, 4096), WEIGHT),
    "linear, gated": lambda n: (array(2, n, 4096), WEIGHT, None, "silu", True),
    "linear, of a transposed input": lambda n: (array(n, 4096, strides=(1, n)), WEIGHT),
    "linear, with a residual": lambda n: (array(n, 14336), array(4096, 14336), None, "none", False, array(n, 4096)),
    "linear, int4": lambda n: (array(n, 4096), packed("int4", 6144, 4096, scales="bf16", has_zeros=True)),
    "linear, fp8": lambda n: (array(n, 4096), packed("e4m3", 6144, 4096, block=(1, 0))),
    "linear_int8": lambda n: (array(n, 512, dtype="f16"), array(512, 512, dtype="u8"), array(2048, 2, dtype="f16")),
    "matmul": lambda n: (f32(n, 512), f32(512, 512)),
    "add": lambda n: (array(n, 4096), array(4096)),
    "gated_activation": lambda n: (array(n, 28672),),
    "embed": lambda n: (WEIGHT, i32(1, n)),
    "add_rms_norm": lambda n: (array(n, 4096), array(4096), 1e-5, array(n, 4096)),
    "rope": lambda n: (array(n, 32, 128, strides=(6144, 128, 1)), array(n, 8, 128), i32(n), f32(9000, 128)),
    "moe_layer": lambda n: (array(n, 1024), *EXPERTS, i32(n, 4), f32(n, 4)),
    "sample": lambda n: (array(n, 32000), f32(n)),
    "attention, prefill": lambda n: (array(1, n, 32, 128), *[array(1, n, 8, 128)] * 2, None, None, None, True),
    "attention, decoding": lambda n: (array(2, 1, 32, 128), *[array(2, n, 8, 128)] * 2),
    "scaled_dot_product_attention": lambda n: (array(2, 8, 1, 128), *[array(2, 8, n, 128)] * 2),
    "varlen_attention": lambda n: (array(n, 32, 128), *[array(n, 8, 128)] * 2, i32(5), i32(5)),
    "paged_attention": lambda n: (array(n, 32, 128), CACHE, CACHE, i32(n, 200), i32(n + 1), i32(n)),
}


class Planner:
    """Of one function, with ranges of its own."""

    def __init__(self, name, device):
        self.front, self.device, self.runs = OPERATIONS[name.partition(",")[0]], device, 0
        self.ranges = ranges.Ranges(self.counted, self.front._ranges._counted)

    def counted(self, *call):
        self.runs += 1
        return self.front._outline(*call)

    def both_ways(self, values):
        arguments = self.front.read_all(values, {})
        call = self.device, *self.front.key_of(arguments)
        return [outcome(plan, *call) for plan in (self.ranges.plan, self.front._outline)]


def outcome(plan, *call):
    try:
        return plan(*call)
    except sp.ArgumentError as error:
        return str(error)


class Card:
    def __init__(self, arch):
        self.traits = Traits.of(arch, 132)


@pytest.mark.parametrize("arch", [75, 80, 90])
@pytest.mark.parametrize("name", LAYERS)
def test_the_layers_of_a_model(name, arch):
    planner = Planner(name, Card(arch))
    for counts in range(270, 0, -1), range(4000, 4200):
        planner.runs = 0
        for count in counts:
            picked, alone = planner.both_ways(LAYERS[name](count))
            assert picked == alone and not isinstance(picked, str), (count, picked)
    # Strides that are the count itself have eight alignments, in each of four ranges of tiles.
    assert planner.runs <= (34 if "transposed input" in name else 20) or arch < 90


@pytest.mark.parametrize("name", CALLS)
def test_every_function_with_any_axis_as_the_count(name, device):
    def stretched(value, length, count):
        if not isinstance(value, np.ndarray):
            return value
        return np.empty([count if each == length else each for each in value.shape], value.dtype)

    values = CALLS[name][0]
    for length in {each for value in values if isinstance(value, np.ndarray) for each in value.shape}:
        planner = Planner(name, device)
        for count in 131, 136, 137, 144, 200, 256:
            picked, alone = planner.both_ways([stretched(value, length, count) for value in values])
            assert picked == alone, (length, count)


def test_a_negative_stride_is_not_taken_for_one_that_grows_with_the_count():
    planner = Planner("add_rms_norm", Card(90))
    for count in 5, 6:
        planner.both_ways((array(2, count, 64), array(64), 1e-5, array(2, count, 64)))
    picked, alone = planner.both_ways((array(2, 7, 64), array(64), 1e-5, array(2, 7, 64, strides=(-64, 64, 1))))
    assert picked == alone and "not negative" in picked


OPERATORS = [operator.add, operator.sub, operator.mul, operator.xor, operator.lt, operator.eq, min, max, gcd]
OPERATORS += [
    lambda a, b: cdiv(a, abs(b) + 1),
    lambda a, b: 1000 % (abs(a) + 1),
    lambda a, b: int(abs(a) ** 0.5),
    lambda a, b: power_of_two_above(a),
    lambda a, b: a or b,
    lambda a, b: len(f"{a} {[b]}"),
    lambda a, b: (3, 5, 8)[a % 3],
]


@given(st.lists(st.tuples(st.sampled_from(OPERATORS), st.integers(0, 20), st.integers(0, 20)), max_size=6))
def test_any_arithmetic_gives_each_remaining_count_its_own_result(program):
    def run(count):
        numbers = [7, 64, count]
        for function, a, b in program:
            numbers.append(function(numbers[a % len(numbers)], numbers[b % len(numbers)]))
        return *numbers, divisor(count)

    counts = Counts([70, *range(40, 70)])
    plans = ranges._column(run(counts.number(counts.remaining)))
    assert 70 in counts.remaining
    for place, count in enumerate(sorted(counts.remaining)):
        assert plans[place] == run(count)
