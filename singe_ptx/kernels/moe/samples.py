"""Calls that between them reach every value of every constant that the family's planners can choose."""

from itertools import product

from ...arguments.layout import Layout
from ..arithmetic import cdiv
from ..packed.samples import sample_packings
from ..signature import Sample, Samples
from .contracts import GROUP_ARRAYS

_compact = Layout.compact

# (rows, experts, columns, reduction): long segments, middling ones, short ones, few tiles, and odd lengths.
_SIZES = [
    (16384, 8, 4096, 2048),
    (16384, 64, 1536, 2048),
    (256, 128, 1536, 2048),
    (512, 4, 512, 512),
    (512, 4, 333, 333),
]


def ragged_samples(dtype: str) -> Samples:
    for number, (rows, experts, n, k) in enumerate(_SIZES):
        transpose_lhs, transpose_rhs = number == 3, number in (1, 2)
        yield {
            "out": _compact(dtype, rows, n),
            "lhs": _compact(dtype, *((k, rows) if transpose_lhs else (rows, k))),
            "rhs": _compact(dtype, experts, *((n, k) if transpose_rhs else (k, n))),
            "row_indptr": _compact("i32", experts + 1),
            "transpose_lhs": int(transpose_lhs),
            "transpose_rhs": int(transpose_rhs),
        }


def scaled_ragged_samples(out_dtype: str) -> Samples:
    sizes = [*_SIZES, (128, 1, 7168, 2048)]
    for (rows, experts, n, k), block in zip(sizes, (128, 128, 128, 32, 50, 128), strict=True):
        yield {
            "out": _compact(out_dtype, rows, n),
            "lhs": _compact("f8e4m3", rows, k),
            "rhs": _compact("f8e4m3", experts, n, k),
            "lhs_scale": _compact("f32", rows, cdiv(k, block)),
            "rhs_scale": _compact("f32", experts, cdiv(n, block), cdiv(k, block)),
            "row_indptr": _compact("i32", experts + 1),
            "scale_block": block,
        }


def group_samples(dtype: str) -> Samples:
    for side, transpose_rhs in product((512, 4096), (0, 1)):
        yield {
            **{name: _compact(dtype, 8 * side * side) for name in ("out", "lhs", "rhs")},
            **{name: _compact("i32", 8) for name in GROUP_ARRAYS},
            "max_rows": side,
            "max_columns": side,
            "transpose_rhs": transpose_rhs,
        }


def sorted_samples(dtype: str) -> Samples:
    for number, (rows, experts, n, k) in enumerate(_SIZES):
        yield {
            "out": _compact(dtype, rows, n),
            "input": _compact(dtype, rows, k),
            "weights": _compact(dtype, experts, n, k),
            "m_sizes": _compact("i32", experts),
            "gather_indices": _compact("i32", rows),
            "permute_input": number % 2,
        }


def _slots(rows: int, experts: int, block_size: int) -> Sample:
    slots = rows + experts * (block_size - 1)
    return {
        "sorted_token_ids": _compact("i32", slots),
        "expert_ids": _compact("i32", cdiv(slots, block_size)),
        "num_tokens_post_pad": _compact("i32", 1),
        "block_size": block_size,
    }


def expert_samples(dtype: str) -> Samples:
    for rows, experts, n, k in _SIZES:
        sample = {
            "out": _compact("f32" if dtype == "f8e4m3" else dtype, rows, n),
            "input": _compact(dtype, rows // 2, k),
            "weight": _compact(dtype, experts, n, k),
            "routed_weight": _compact("f32", rows),
            **_slots(rows, experts, 16),
        }
        if dtype == "f8e4m3":
            sample |= {
                "input_scales": _compact("f32", rows // 2, cdiv(k, 128)),
                "weight_scales": _compact("f32", experts, cdiv(n, 128), cdiv(k, 128)),
                "group_n": 128,
                "group_k": 128,
            }
        yield sample


def alignment_samples() -> Samples:
    yield {
        "topk_ids": _compact("i32", 4096, 8),
        "cumsum": _compact("i32", 257),
        "max_expert_count": _compact("i32", 1),
        **_slots(4096 * 8, 256, 16),
    }


def layer_samples() -> Samples:
    for tokens, dtype, index, weights in (
        (4096, "bf16", "i32", "f32"),
        (32, "f16", "i64", "f16"),
        (1, "bf16", "i32", "bf16"),
        (1, "f16", "i64", "f32"),
    ):
        shapes = {
            "input": (tokens, 2048),
            "gate_up": (128, 1536, 2048),
            "down": (128, 2048, 768),
            "output": (tokens, 2048),
        }
        sample: Sample = {name: Layout.compact(dtype, *shape) for name, shape in shapes.items()}
        sample |= {"ids": Layout.compact(index, tokens, 8), "weights": Layout.compact(weights, tokens, 8)}
        if dtype == "f16":
            sample |= {"gate_up_bias": Layout.compact(dtype, 128, 1536), "down_bias": Layout.compact(dtype, 128, 2048)}
            sample |= {"act": "clamped_swiglu", "residual": sample["output"]}
        yield sample
        packed = {name: sample_packings(*shapes[name])[4 * (dtype == "f16")] for name in ("gate_up", "down")}
        yield sample | {name: packing.layout() for name, packing in packed.items()}
