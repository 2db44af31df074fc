import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.rwkv.signatures import KERNELS
from tests.kernels.rwkv.cases import make


def planned(kernel, arguments):
    return kernel.plan(Call(kernel, arguments).describe(), Traits.of(90, 132))


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_each_array_needs_its_shape_and_contiguous_rows(kernel):
    sample = next(iter(kernel.samples()))
    for name, layout in sample.items():
        longer = Layout.compact(layout.dtype, *layout.shape[:-1], layout.shape[-1] + 1)
        deeper = Layout.compact(layout.dtype, 2, 2, 2, *layout.shape)
        spread = layout._replace(strides=tuple(2 * stride for stride in layout.strides))
        for wrong in (longer, deeper, spread, layout._replace(known=False)):
            with pytest.raises(sp.ArgumentError, match=None if wrong is longer else f"^{name}: expected"):
                planned(kernel, sample | {name: wrong})


@pytest.mark.parametrize(
    ("name", "key", "change", "message"),
    [
        ("time_mix_v7", "cursors", lambda array: array[:-1], "an entry for each token"),
        ("time_mix_v7", "cursors", lambda array: array.astype(np.int64), "dtype"),
        ("time_mix_v7", "n", lambda array: array[:3], r"shape \(4, 3, 2, 8\)"),
        ("time_mix_v7", "w", lambda array: array.astype(np.float32), "dtype f16, as x has"),
        ("time_mix_v7", "state", lambda array: array[:, 1:], r"shape \(B, 9, 16\)"),
        ("time_mix_v6", "time_decay", lambda array: array[0], r"shape \(3, 2, 8\)"),
        ("time_mix_v5", "time_first", lambda array: array.astype(np.float16), "dtype f32"),
        ("time_mix_v4", "state", lambda array: array.astype(np.float16), "dtype f32"),
        ("channel_mix", "state", lambda array: np.tile(array, (1, 2, 1)), r"shape \(B, 1, 16\)"),
    ],
)
def test_a_refusal_names_the_parameter_and_writes_nothing(emulator, name, key, change, message):
    arguments = make(name, np.float16, [2, 1], 2, 8)
    before = arguments["x"].copy()
    with pytest.raises(sp.ArgumentError, match=f"{name}: {key}: expected {message}"):
        sp.Launcher(name, emulator).run(**(arguments | {key: change(arguments[key])}))
    np.testing.assert_array_equal(arguments["x"], before)


def test_x_may_not_be_an_input_too(emulator):
    arguments = make("channel_mix_v7", np.float16, [2], 1, 8)
    with pytest.raises(sp.ArgumentError, match="x"):
        sp.Launcher("channel_mix_v7", emulator).run(**(arguments | {"v": arguments["x"]}))


def test_heads_above_128_are_refused(emulator):
    with pytest.raises(sp.ArgumentError, match="head size of at most 128"):
        sp.Launcher("time_mix_v7", emulator).run(**make("time_mix_v7", np.float16, [1], 1, 129))


def test_token_shift_needs_a_row_of_state(emulator):
    rows = np.zeros((1, 8), np.float32)
    with pytest.raises(sp.ArgumentError, match="at least one row"):
        sp.Launcher("token_shift", emulator).run(sp.cursors([1]), rows, rows[None, :0], rows, rows.copy())


@pytest.mark.parametrize("shape", [(1, 1, 2**31), (2**31, 1, 1), (1, 2**31 - 2**13, 31), (1, 2**30, 33)])
def test_sizes_are_refused_before_a_counter_would_wrap(shape):
    kernel, rows = registry.find("control_k_v7"), Layout.compact("f16", *shape)
    arguments = {"p": Layout.compact("f16", shape[2]), "a": rows, "k": rows}
    if shape[2] == 31:
        assert planned(kernel, arguments).steps[0].grid == shape[1] // 8
    else:
        with pytest.raises(sp.ArgumentError, match="at most"):
            planned(kernel, arguments)
