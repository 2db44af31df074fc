"""Whatever call is accepted must do what its contract says. The contracts' inference is written out again here."""

from functools import partial

import numpy as np
import pytest

from singe_ptx.kernels.moe.contracts import GROUP_ARRAYS
from singe_ptx.kernels.moe.signatures import KERNELS
from tests.harness import assert_same_bits
from tests.kernels.moe.cases import HIGHEST, valid_call
from tests.mutation import check_mutations, memory_of
from tests.reference import moe as reference
from tests.reference.gemm import tolerance

UNLIMITED = 2**31


class Contract:
    def __init__(self, arguments):
        self.arguments = arguments

    def __getitem__(self, name):
        return self.arguments[name]

    def get(self, name, default=None):
        return self.arguments.get(name, default)

    def size(self, name, array, axis):
        return self[name] if name in self.arguments else self[array].shape[axis]

    def count(self, name, each, default):
        return default() if name not in self.arguments else self[name] // each if each else 0

    def stride(self, name, array, rank, axis, compact):
        array = self[array]
        is_own = array.size and array.ndim == rank and array.shape[axis] > 1
        return self.get(name, array.strides[axis] // array.itemsize if is_own else compact)

    def fit(self, array, stride, width):
        span = len(memory_of(self[array]))
        return 0 if span < width else (span - width) // stride + 1 if width and stride else UNLIMITED

    def read(self, array, offsets):
        return memory_of(self[array])[offsets].astype(np.float64)

    def is_transposed(self, array, flag):
        """A transposed view is replaced by the matrix that it stores."""
        view = self[array]
        if view.size and view.shape[-1] > 1 and view.strides[-1] != view.itemsize:
            self.arguments |= {array: view.swapaxes(-1, -2), flag: 1}
        return bool(self.get(flag))


def ragged_results(call):
    block = call.get("scale_block")
    flips_lhs, flips_rhs = (
        call.is_transposed("lhs", "transpose_lhs"),
        call.is_transposed("rhs", "transpose_rhs") or block,
    )
    n, k = call.size("columns", "out", 1), call.size("reduction", "lhs", 0 if flips_lhs else 1)
    j, i = np.ogrid[:n, :k]
    out_stride, rhs_stride = (
        call.stride("output_row_stride", "out", 2, 0, n),
        call.stride("rhs_row_stride", "rhs", 3, 1, k if flips_rhs else n),
    )
    batch_stride = call.stride("rhs_batch_stride", "rhs", 3, 0, (n if flips_rhs else k) * rhs_stride)
    if flips_lhs:
        lhs_stride, lhs_step = 1, call.stride("lhs_row_stride", "lhs", 2, 0, len(memory_of(call["lhs"])) // max(k, 1))
        rows = call.fit("lhs", 1, (k - 1) * lhs_step + 1) if k else UNLIMITED
    else:
        lhs_stride, lhs_step = k if block else call.stride("lhs_row_stride", "lhs", 2, 0, k), 1
        rows = call.fit("lhs", lhs_stride, k)
    rows = min(rows, call.fit("out", out_stride, n))
    if block:
        across, down = -(-n // block), -(-k // block)
        scale_stride = call.stride("lhs_scale_row_stride", "lhs_scale", 2, 0, down)
        block_stride = call.stride("rhs_scale_row_stride", "rhs_scale", 3, 1, down)
        expert_stride = call.stride("rhs_scale_batch_stride", "rhs_scale", 3, 0, across * block_stride)
        rows = min(rows, call.fit("lhs_scale", scale_stride, down))
    max_rows, indptr = call.get("max_rows", rows), call["row_indptr"].ravel()
    count = call.count("virtual_output_len", max_rows * n, lambda: len(indptr) - 1)
    for row, batch, _ in reference.ragged_routes(indptr[: count + 1], rows, max_rows) if n else ():
        terms = call.read("lhs", row * lhs_stride + i * lhs_step)
        terms = terms * call.read(
            "rhs", batch * batch_stride + (j * rhs_stride + i if flips_rhs else i * rhs_stride + j)
        )
        if block:
            terms *= call.read("lhs_scale", row * scale_stride + i // block)
            terms *= call.read("rhs_scale", batch * expert_stride + j // block * block_stride + i // block)
        yield row * out_stride + j[:, 0], terms.sum(1)


def expert_results(call):
    """Of grouped_gemm and fused_moe."""
    is_fused = "weight" in call.arguments
    weight, expert_parameter = ("weight", "expert_stride") if is_fused else ("weights", "weight_expert_stride")
    n, k = call.size("columns", "out", 1), call.size("reduction", "input", 1)
    j, i = np.ogrid[:n, :k]
    out_stride, lhs_stride = (
        call.stride("output_row_stride", "out", 2, 0, n),
        call.stride("input_row_stride", "input", 2, 0, k),
    )
    row_stride = call.stride("weight_row_stride", weight, 3, 1, k) if n > 1 else k
    expert_stride = call.stride(expert_parameter, weight, 3, 0, n * row_stride)
    gathers, scatters = is_fused or call.get("permute_input"), call.get("permute_output")
    if is_fused:
        rows = call.size("element_count", "out", 0)
    else:
        rows = call.count(
            "output_len", n, lambda: call["gather_indices"].size if gathers or scatters else len(call["out"])
        )
    if not (rows and n):
        return
    top_k = call.get("top_k") or (rows // len(call["input"]) if gathers else 1)
    if group_k := call.get("group_k"):
        across, down = -(-n // call["group_n"]), -(-k // group_k)
        pitch = call.get("k_groups", down)
    if is_fused:
        experts = call.fit(weight, expert_stride, (n - 1) * row_stride + k) if k else UNLIMITED
        if group_k and k:
            experts = min(experts, call.fit("weight_scales", across * pitch, (across - 1) * pitch + down))
        tables = call["sorted_token_ids"].ravel(), call["expert_ids"].ravel(), call["num_tokens_post_pad"].item(0)
        routes = reference.slot_routes(*tables, call["block_size"], top_k, rows, experts)
    else:
        m_sizes, held = (
            call["m_sizes"].ravel()[: call.get("expert_count")],
            (call.fit("input", lhs_stride, k), call.fit("out", out_stride, n)),
        )
        routes = reference.sorted_routes(m_sizes, rows, call["gather_indices"].ravel(), gathers, scatters, top_k, *held)
    for source, expert, target in routes:
        terms = call.read("input", source * lhs_stride + i) * call.read(
            weight, expert * expert_stride + j * row_stride + i
        )
        if group_k:
            terms *= call.read("input_scales", source * pitch + i // group_k)
            terms *= call.read("weight_scales", (expert * across + j // call["group_n"]) * pitch + i // group_k)
        factor = call.read("routed_weight", target) if call.get("mul_routed_weight") else 1
        yield target * out_stride + j[:, 0], factor * terms.sum(1)


def group_results(call):
    maxima = call["max_rows"], call["max_columns"], call.get("max_reduction", HIGHEST)
    count = call.count("virtual_output_len", maxima[0] * maxima[1], lambda: call["rows"].size)
    buffers = np.full(call["out"].size, np.inf), call["lhs"].ravel(), call["rhs"].ravel()
    for group in zip(*(call[name].ravel()[:count].tolist() for name in GROUP_ARRAYS), strict=True):
        exact = reference.groups(*buffers, [group], *maxima, call.get("transpose_rhs"))
        yield np.flatnonzero(exact != np.inf), exact[exact != np.inf]


def check_product(results, least_tolerance, before, after):
    """An element that several results reach may hold any of them."""
    results, out = list(results(Contract(dict(before)))), after["out"]
    offsets = np.tensordot(np.array(out.strides) // out.itemsize, np.indices(out.shape), 1)
    got, expected = out.astype(np.float64), before["out"].astype(np.float64)
    is_right = (got == expected) & ~np.isin(offsets, np.concatenate([[], *(at for at, _ in results)]))
    sizes = np.abs(np.nan_to_num(np.concatenate([[0], *(exact for _, exact in results)])))
    for at, exact in results:
        for offset, value in zip(at, exact, strict=True):
            allowed = max(least_tolerance, tolerance(out.dtype, 1)) * (abs(value) + np.sqrt(np.mean(sizes**2)))
            is_right |= (offsets == offset) & (np.isnan(got) if np.isnan(value) else np.abs(got - value) <= allowed)
    assert is_right.all()


def check_alignment(before, after):
    call = Contract(before)
    ids, experts = (
        call["topk_ids"].ravel()[: call.get("element_count")],
        call.get("expert_count", call["cumsum"].size - 1),
    )
    slots = call.get("sorted_token_ids_len", call["sorted_token_ids"].size)
    sorted_token_ids, expert_ids, cumsum, largest = reference.aligned(ids, experts, call["block_size"], slots)
    names = "sorted_token_ids", "expert_ids", "cumsum", "num_tokens_post_pad", "max_expert_count"
    for name, exact in zip(names, (sorted_token_ids, expert_ids, cumsum, cumsum[-1:], [largest]), strict=True):
        assert after[name].ravel().tolist() == [*exact, *before[name].ravel()[len(exact) :]]


def check_quantization(before, after):
    if before["input"].size:
        for name, exact in zip(
            ("output", "scales"), reference.quantized(before["input"], before.get("group", 128)), strict=True
        ):
            assert_same_bits(after[name].ravel(), exact.ravel())


def check_of(name):
    if other := {"moe_align_block_size_i32": check_alignment, "quantize_f8e4m3": check_quantization}.get(name):
        return other
    results = {"ragged": ragged_results, "group": group_results}.get(name.partition("_")[0], expert_results)
    return partial(check_product, results, 4e-3 if "f8e4m3" in name else 0)


@pytest.mark.parametrize("name", [*(each.name for each in KERNELS if each.name != "moe_layer"), "quantize_f8e4m3"])
def test_a_mutated_call_is_refused_or_right(emulator, name):
    check_mutations(emulator, name, partial(valid_call, name), check_of(name), examples=16)
