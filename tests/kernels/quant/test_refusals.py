import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.devices.traits import ARCHITECTURES, Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.plan import SPARE_SCRATCH_BYTES
from singe_ptx.kernels.quant.samples import product_sample


def half(*shape):
    return np.ones(shape, np.float16)


def codes(*shape):
    return np.ones(shape, np.uint8)


def good_call(name):
    layer = {"input": half(2, 3, 64), "output": half(2, 3, 5)}
    nf4 = {"quant": sp.NF4_LEVELS, "absmax": half(5)}
    return {
        "matmul_mat_fp16": {"matrix": half(5, 64), **layer},
        "matmul_vec_int8": {"matrix": codes(5, 64), "minmax": half(6), **layer},
        "matmul_vec_nf4": {"matrix": codes(5, 32), **nf4, **layer},
        "quantize_mat_int8": {"input": half(5, 64), "minmax": half(6), "output": codes(5, 64)},
        "quantize_mat_nf4": {"input": half(5, 64), **nf4, "output": codes(5, 32)},
        "blend_lora": {"factor": np.ones(4, "f4"), "xa": half(5, 8), "xb": half(3, 8), "output": half(3, 5)},
    }[name]


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("matmul_mat_fp16", "matrix", half(3, 5, 64)),
        ("matmul_mat_fp16", "matrix", half(64, 5).T),
        ("matmul_mat_fp16", "matrix", np.ones((5, 64), "f4")),
        ("matmul_mat_fp16", "input", half(2, 3, 63)),
        ("matmul_mat_fp16", "input", half(1, 2, 3, 64)),
        ("matmul_mat_fp16", "output", half(3, 5)),
        ("matmul_mat_fp16", "bias", half(4)),
        ("matmul_mat_fp16", "bias", half(10)[::2]),
        ("matmul_mat_fp16", "act", "swish"),
        ("matmul_vec_int8", "minmax", half(4)),
        ("matmul_vec_int8", "minmax", half(3, 2)),
        ("matmul_vec_nf4", "absmax", half(4)),
        ("matmul_vec_nf4", "quant", sp.NF4_LEVELS[:15]),
        ("matmul_vec_nf4", "input", half(2, 3, 32)),
        ("quantize_mat_int8", "minmax", np.ones(6, bfloat16)),
        ("quantize_mat_int8", "output", codes(64, 5)),
        ("quantize_mat_nf4", "input", half(5, 65)),
        ("quantize_mat_nf4", "output", codes(5, 64)),
        ("blend_lora", "xb", half(3, 7)),
        ("blend_lora", "xb", np.ones((3, 8), bfloat16)),
        ("blend_lora", "factor", np.ones(2, "f4")),
        ("blend_lora", "output", half(5, 3)),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(emulator, name, parameter, value):
    arguments = good_call(name) | {parameter: value}
    with pytest.raises(sp.ArgumentError, match=f"{name}: {parameter}: "):
        sp.Launcher(name, emulator).run(**arguments)
    assert (arguments["output"] == 1).all()


def test_the_output_may_not_be_the_input(emulator):
    x = half(3, 8)
    with pytest.raises(sp.ArgumentError, match="output"):
        sp.Launcher("matmul_vec_fp16", emulator).run(half(8, 8), x, x)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("format", [None, "int8", "nf4"])
def test_plans_of_large_layers_fit_each_architecture(arch, format):
    kernel, traits = registry.find(f"matmul_mat_{format or 'fp16'}"), Traits.of(arch, 108)
    for tokens in (1, 3, 64, 100, 5000):
        for rows, reduction, source in [
            (150000, 4096, "f16"),
            (20000, 4098, "f16"),
            (4096, 2**20, "f32"),
            (9000, 64, "f32"),
        ]:
            sample = product_sample(format, (tokens, rows, reduction), "f16", source, "f16")
            plan = kernel.plan(Call(kernel, sample).describe(), traits)
            assert plan.scratch_bytes <= SPARE_SCRATCH_BYTES
            assert all(
                0 <= step.shared_bytes <= traits.shared_bytes and min(step.geometry().grid) > 0 for step in plan.steps
            )


def test_an_axis_too_long_to_count_is_refused():
    kernel = registry.find("matmul_vec_fp16")
    sample = product_sample(None, (1, 1, 8), "f16", "f16", "f16") | {"input": Layout("f16", (2**31, 8), (0, 1))}
    with pytest.raises(sp.ArgumentError, match="input: expected no axis longer than"):
        Call(kernel, sample).describe()
