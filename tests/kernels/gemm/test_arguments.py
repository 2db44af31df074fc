"""How sizes are inferred, what is refused, and what plans may cost."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.devices.traits import ARCHITECTURES, Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.gemm.signatures import KERNELS
from singe_ptx.kernels.variants import sample_steps


def f32(*shape):
    return np.zeros(shape, np.float32)


def f16(*shape):
    return np.zeros(shape, np.float16)


PLAIN = {"out": f32(4, 6), "lhs": f32(4, 5), "rhs": f32(5, 6)}
BATCHED = {"out": f32(2, 4, 6), "lhs": f32(2, 4, 5), "rhs": f32(2, 5, 6)}
MASKED = {**BATCHED, "masked_rows": np.zeros(2, np.int32)}
MATVEC = {"out": f32(3), "lhs": f16(1024), "rhs": f16(3, 1024)}
GOOD = {
    "matmul_f32": PLAIN,
    "matmul_mma_f32": PLAIN,
    "bmm_f32": BATCHED,
    "bmm_mma_f32": BATCHED,
    "masked_bmm_f32": MASKED,
    "matvec_transposed_rhs_f16_f32_1024": MATVEC,
}
SIZES = {"rows": 4, "columns": 6, "reduction": 5}


@pytest.mark.parametrize(
    ("name", "change", "culprit"),
    [
        ("matmul_f32", {"lhs": f16(4, 5)}, "lhs"),
        ("matmul_f32", {"rows": -1}, "rows"),
        ("matmul_f32", {"lhs_row_stride": -5}, "lhs_row_stride"),
        ("matmul_f32", {"lhs_row_stride": 6}, "lhs"),
        ("matmul_f32", {"reduction": 6}, "lhs"),
        ("matmul_f32", {"output_row_stride": 5}, "out"),
        ("matmul_f32", {"output_len": 12}, "output_len"),
        ("matmul_f32", {"rhs": f32(4, 6)}, "rhs"),
        ("matmul_f32", {"rhs": f32(30)}, "rhs"),
        ("matmul_f32", {"rhs": f32(5, 12)[:, ::2]}, "rhs"),
        ("matmul_f32", {"rhs": f32(6, 5).T, "columns": 6}, "rhs"),
        ("matmul_f32", {"out": f32(6, 4).T}, "out"),
        ("matmul_f32", {"rows": 0, "output_len": 6}, "output_len"),
        ("matmul_mma_f32", {"lhs": f32(4, 8)[:, :5]}, "lhs"),
        ("matmul_mma_f32", {"rhs": f32(6, 5).T}, "rhs"),
        ("bmm_mma_f32", {"rhs": f32(5, 6)}, "rhs"),
        ("bmm_mma_f32", {"rhs": f32(3, 5, 6)}, "rhs"),
        ("bmm_f32", {"rhs": f32(3, 5, 6)}, "rhs"),
        ("bmm_f32", {"output_len": 25}, "output_len"),
        ("bmm_f32", {"output_len": -24}, "output_len"),
        ("bmm_f32", {"output_len": 72}, "out"),
        ("bmm_f32", {"output_batch_stride": 6}, "out"),
        ("bmm_f32", {"out": f32(48), **SIZES}, "out"),
        ("bmm_f32", {"rows": 0, "output_len": 6}, "output_len"),
        ("masked_bmm_f32", {"masked_rows": np.zeros(1, np.int32)}, "masked_rows"),
        ("masked_bmm_f32", {"masked_rows": np.zeros(4, np.int32)[::2]}, "masked_rows"),
        ("matvec_transposed_rhs_f16_f32_1024", {"rhs": f16(3, 2048)}, "rhs"),
        ("matvec_transposed_rhs_f16_f32_1024", {"out": f32(4)}, "out"),
        ("matvec_transposed_rhs_f16_f32_1024", {"lhs": f16(2048)[::2]}, "lhs"),
        ("matvec_transposed_rhs_f16_f32_1024", {"lhs": f16(1000), "columns": 3}, "lhs"),
        ("matvec_transposed_rhs_f16_f32_1024", {"rhs_row_stride": 1025}, "rhs"),
    ],
)
def test_refusals_name_the_parameter(emulator, name, change, culprit):
    with pytest.raises(sp.ArgumentError, match=rf"\b{culprit}: expected"):
        sp.Launcher(name, emulator).run(**(GOOD[name] | change))


def test_the_output_may_not_overlap_an_input(emulator):
    square = f32(4, 4)
    with pytest.raises(sp.ArgumentError, match="overlaps"):
        sp.Launcher("matmul_f32", emulator).run(square, square, f32(4, 4))


def plan(name, arch=90, **arguments):
    kernel = registry.find(name)
    return kernel.plan(Call(kernel, arguments).describe(), Traits.of(arch, 132))


def test_with_no_output_nothing_is_reached_or_launched():
    empty = Layout.compact("f32", 0)
    assert not plan("matmul_f32", out=empty, lhs=empty, rhs=empty, rows=0, columns=6, reduction=5).steps
    assert not plan("bmm_f32", out=empty, lhs=empty, rhs=empty, **SIZES, output_len=0).steps


def test_sizes_past_the_limit_are_refused():
    column = Layout.compact("f32", 2**31, 1)
    with pytest.raises(sp.ArgumentError, match="sizes below"):
        plan("matmul_f32", out=column, lhs=column, rhs=Layout.compact("f32", 1, 1))


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize(
    "sizes",
    [(4095, 4097, 4093), (10**8, 1, 1), (1, 1, 2**31 - 1), (512, 28672, 8192), (300, 300, 10**6), (3, 1, 10**8)],
)
def test_scratch_is_at_most_the_operands_and_64_mib(arch, dtype, sizes):
    m, n, k = sizes
    arrays = {
        "out": Layout.compact("f32", m, n),
        "lhs": Layout.compact(dtype, m, k),
        "rhs": Layout.compact(dtype, k, n),
    }
    scratch_bytes = plan("matmul_f32" if dtype == "f32" else "matmul_bf16_f32", arch, **arrays).scratch_bytes
    assert scratch_bytes <= sum(array.size * array.itemsize for array in arrays.values()) + 64 * 2**20


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", ["matmul_f16_f32", "matmul_f32", "matmul_f64"])
def test_shared_memory_fits_each_architecture(name, arch):
    assert max(step.shared_bytes for step in sample_steps(registry.find(name), arch)) <= Traits.of(arch, 1).shared_bytes


def test_there_are_31_kernels():
    assert len({kernel.name for kernel in KERNELS}) == 31
