"""Matrices of f8e4m3 codes with their scales, and what a call of `linear_fp8` asks for."""

from typing import NamedTuple

from ..arithmetic import cdiv, divisor
from ..call import Call
from ..linear.problem import describe_epilogue, matrix
from ..plan import Argument
from ..stored import Stored
from ..tiles.epilogue import Epilogue

BLOCK = 128  # of the reduction in a stage, and the side of a block that shares a scale


class Scaled(NamedTuple):
    """Element (n, k) of each slab stands for its code times that slab's scales[n // group_n, k // group_k]."""

    codes: Stored
    scales: Stored
    group_n: int
    group_k: int

    @property
    def is_by_channel(self) -> bool:
        """Whether each row has one scale."""
        return self.scales.layout.shape[-1] == 1

    def changes_only_at(self, span: int) -> bool:
        """Whether the scales change along the reduction only at multiples of `span`."""
        return self.group_k % span == 0 or self.is_by_channel

    def has_blocks_for_wgmma(self, is_gated: bool) -> bool:
        """Whether each part of a tile, as ptx/lib/sm90/scaled.ptx has them, lies within one block."""
        rows = self.codes.layout.shape[-2]
        shares_scale = self.group_n >= rows or not (self.group_n % BLOCK or (is_gated and rows % BLOCK))
        return shares_scale and self.changes_only_at(BLOCK)


class Layer(NamedTuple):
    """Each array is one slab."""

    input: Scaled
    weight: Scaled
    epilogue: Epilogue


def scale_arguments(lhs: Scaled, rhs: Scaled, in_blocks: bool = True) -> dict[str, Argument]:
    """For scale_parameters in ptx/lib/scales.ptx. Unless rhs is by channel, it has the `group_k` of lhs."""
    arguments: dict[str, Argument] = {
        "lhs_scales": lhs.scales.pointer,
        "lhs_scale_stride": lhs.scales.row_bytes,
        "rhs_scales": rhs.scales.pointer,
        "rhs_scale_stride": rhs.scales.row_bytes,
        "expert_scale_stride": rhs.scales.batch_bytes,
        "group_n": divisor(rhs.group_n),
    }
    if in_blocks:
        arguments["group_k"], arguments["rhs_scale_step"] = divisor(lhs.group_k), 0 if rhs.is_by_channel else 4
    return arguments


def _row_scales(call: Call, name: str, axes: str, rows: int) -> Stored:
    """A single value serves every row."""
    is_shared = call.array(name).size == 1
    scales = matrix(call, name, axes, (1 if is_shared else rows, 1))
    return scales._replace(layout=scales.layout._replace(strides=(0, 0, 1))) if is_shared else scales


def describe_layer(call: Call) -> Layer:
    codes = matrix(call, "input")
    (_, tokens, reduction), columns = codes.layout.shape, matrix(call, "weight").layout.shape[1]
    weight = matrix(call, "weight", "(N, K)", (columns, reduction))
    if call.rows("weight_scales", 2).shape in ((columns, 1), (1, 1)):
        weight_scales = _row_scales(call, "weight_scales", "(N, 1)", columns)
        scales, sides = _row_scales(call, "input_scales", "(T, 1)", tokens), (1, max(reduction, 1))
    else:
        blocks, sides = (cdiv(columns, BLOCK), cdiv(reduction, BLOCK)), (BLOCK, BLOCK)
        weight_scales = matrix(call, "weight_scales", "(1, 1), (N, 1) or (N/128, K/128)", blocks)
        scales = matrix(call, "input_scales", "(T, K/128)", (tokens, blocks[1]))
    epilogue = describe_epilogue(call, tokens, columns, call.array("output").dtype)
    return Layer(Scaled(codes, scales, 1, sides[1]), Scaled(weight, weight_scales, *sides), epilogue)
