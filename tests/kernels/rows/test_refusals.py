import numpy as np
import pytest

import singe_ptx as sp


def f32(*shape):
    return np.ones(shape, np.float32)


def f16(*shape):
    return np.ones(shape, np.float16)


def i32(*shape):
    return np.ones(shape, np.int32)


SHARED = f32(64)


@pytest.mark.parametrize(
    ("name", "arguments", "blamed"),
    [
        ("sum_f32", (f32(8), f32(2)), "out"),
        ("sum_f32", (f32(8), f32(1), 9), "a"),
        ("sum_f32", (f32(8), f32(0), 8), "out"),
        ("sum_f32", (f32(8)[::2], f32(1)), "a"),
        ("sum_f32", (f16(8), f32(1)), "a"),
        ("sum_f32", (SHARED[:1], SHARED[:1]), "out"),
        ("sum_f32", (4096, 8192), "a"),
        ("mean_axis_f32", (f32(4, 8), f32(4)), "a"),
        ("mean_axis_f32", (f32(2, 4, 8), f32(2, 9)), "out"),
        ("mean_axis_f32", (f32(2, 4, 8), f32(2, 8), 2, 3), "axis_size"),
        ("mean_axis_f32", (f32(64), f32(16), 2, 5, 8), "a"),
        ("mean_axis_f32", (f32(64), f32(15), 2, 4, 8), "out"),
        ("softmax_f32", (f32(), f32()), "input"),
        ("softmax_f32", (f32(4, 8), f32(8, 4)), "out"),
        ("softmax_f32", (f32(4, 8), f32(4, 8), 3), "rows"),
        ("softmax_f32", (f32(4, 8), f32(31), 4, 8), "out"),
        ("softmax_f32", (f32(4, 9)[:, :8], f32(4, 8)), "input"),
        ("softmax_f32", (SHARED[:32], SHARED[8:40]), "out"),
        ("layernorm_f32", (f32(4, 8), f32(9), f32(8), f32(4, 8)), "gamma"),
        ("layernorm_f32", (f32(32), f32(8), f32(7), f32(32), 4, 8), "beta"),
        ("rmsnorm_f32", (f32(64), SHARED, SHARED), "out"),
        ("softmax", (f32(2, 2, 2, 2),), "x"),
        ("softmax", (f32(4, 8).T,), "x"),
        ("softmax", (i32(4, 8),), "x"),
        ("layer_norm", (f32(8), f16(8), f32(4, 8), 1e-5), "b"),
        ("layer_norm", (f32(4, 8), f32(4, 8), f32(4, 8), 1e-5), "w"),
        ("layer_norm", (f32(16)[::2], f32(8), f32(4, 8), 1e-5), "w"),
        ("rms_norm", (f32(8), f32(7), f32(4, 8), 1e-5), "b"),
        ("rms_norm", (SHARED, f32(64), SHARED, 1e-5), "x"),
        ("group_norm", (f32(8), f32(8), f32(2, 4, 8), 1e-5), "w"),
        ("topk", (f32(4, 8), f32(4, 9), i32(4, 9)), "values"),
        ("topk", (f32(4, 99), f32(4, 65), i32(4, 65)), "values"),
        ("topk", (f32(4, 8), f32(3, 2), i32(3, 2)), "values"),
        ("topk", (f32(4, 8), f32(4, 2), i32(4, 3)), "indices"),
        ("topk", (f32(4, 8), f32(4, 2), f32(4, 2)), "indices"),
        ("topk", (f32(4, 8), f32(4, 2), i32(4, 2), 2), "renormalize"),
        ("topk", (SHARED, SHARED[:2], i32(2)), "values"),
    ],
)
def test_a_bad_call_names_its_parameter_and_writes_nothing(emulator, name, arguments, blamed):
    with pytest.raises(sp.ArgumentError, match=f"{name}: {blamed}: expected"):
        sp.Launcher(name, emulator).run(*arguments)
    assert all((array == 1).all() for array in arguments if isinstance(array, np.ndarray))


def test_the_norms_that_work_in_place_need_eps(emulator):
    with pytest.raises(sp.ArgumentError, match="eps"):
        sp.Launcher("l2_norm", emulator).run(f32(8))
