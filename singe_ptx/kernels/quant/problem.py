"""What a call of a quantiser, or of a layer's product, asks for."""

from dataclasses import dataclass
from typing import NamedTuple

from ...arguments.layout import Layout
from ..call import Call
from ..stored import Stored
from ..tiles.epilogue import Epilogue
from .formats import BLOCK, STATISTICS, statistics_length, weights_per_element

MAX_LENGTH = 2**29  # of an axis: kernels count in 32 bits, and may lay three copies of a row side by side


class Weights(NamedTuple):
    """A (batches, rows, reduction) matrix. One that is cut from a larger one starts at its weight number `first`."""

    format: str  # a dtype, "int8" or "nf4"
    matrix: Stored
    statistics: Stored | None = None
    batch_weights: int = 0  # from one batch's number to the next; 0 if there is only one
    first: int = 0

    @classmethod
    def plain(cls, matrix: Stored) -> "Weights":
        return cls(matrix.dtype, matrix)

    @property
    def reduction(self) -> int:
        return self.matrix.layout.shape[2] * weights_per_element(self.format)

    @property
    def is_paired(self) -> bool:
        """Whether a block's statistics take one load."""
        return not (self.statistics and self.format == "int8" and self.statistics.layout.misalignment % 4)

    def has_runs_of(self, count: int) -> bool:
        """Whether rows are whole aligned runs of `count` weights, and each block's statistics take one load."""
        return self.matrix.has_aligned_rows and self.reduction % count == 0 and self.is_paired


@dataclass(frozen=True)
class Quantisation:
    input: Stored
    output: Weights


class Linear(NamedTuple):
    """output[b, t, m] = epilogue(sum over k of weights[b, m, k] * input[b, t, k]). Gated weights are two slabs."""

    weights: Weights
    input: Stored
    epilogue: Epilogue
    may_round: bool = False  # whether the name lets operands be rounded for the tensor cores

    @property
    def output(self) -> Stored:
        return self.epilogue.out

    @property
    def batches(self) -> int:
        return self.output.layout.shape[0]

    @property
    def tokens(self) -> int:
        return self.output.layout.shape[1]

    @property
    def rows(self) -> int:
        return self.epilogue.columns

    @property
    def reduction(self) -> int:
        return self.weights.reduction


def describe_quantisation(format: str, call: Call) -> Quantisation:
    source = _three_axes(call, "input")
    batches, rows, width = source.layout.shape
    if width % weights_per_element(format):
        call.refuse("input", "an even last axis, since two codes share a byte", f"shape {call.array('input').shape}")
    output = _weights(call, format, "output", (batches, rows, width // weights_per_element(format)))
    return Quantisation(source, output)


def describe_product(format: str | None, may_round: bool, call: Call) -> Linear:
    """With no `format` the weights are plain."""
    weights = _weights(call, format or call.array("matrix").dtype, "matrix")
    matrix_batches, rows, _ = weights.matrix.layout.shape
    source = _three_axes(call, "input")
    batches, tokens, reduction = source.layout.shape
    if reduction != weights.reduction:
        call.refuse("input", f"K = {weights.reduction}, as in matrix", f"shape {call.array('input').shape}")
    if matrix_batches not in (1, batches):
        call.refuse("matrix", f"1 batch, or {batches} as in input", f"shape {call.array('matrix').shape}")
    output = _three_axes(call, "output", "(B, T, M)", (batches, tokens, rows))
    bias = call.given("bias") and _one_axis(call, "bias", "M", rows).layout.with_rank(3)
    return Linear(weights, source, Epilogue(output, call.given("act"), bias=bias and Stored("bias", bias)), may_round)


def describe_blend(call: Call) -> Linear:
    _one_axis(call, "factor", "", 4)
    xa, xb = _three_axes(call, "xa"), _three_axes(call, "xb")
    (batches, rows, reduction), tokens = xa.layout.shape, xb.layout.shape[1]
    _three_axes(call, "xb", "(B, N, K)", (batches, tokens, reduction))
    if xb.dtype != xa.dtype:
        call.refuse("xb", f"dtype {xa.dtype}, as xa has", xb.dtype)
    output = _three_axes(call, "output", "(B, N, M)", (batches, tokens, rows))
    return Linear(Weights.plain(xa), xb, Epilogue(output, residual=output, scale="memory"))


def _weights(call: Call, format: str, name: str, shape: tuple[int, ...] | None = None) -> Weights:
    matrix = _three_axes(call, name, "(B, M, K/2)" if format == "nf4" else "(B, M, K)", shape)
    if format not in BLOCK:
        return Weights.plain(matrix)
    count, batches = matrix.layout.size * weights_per_element(format), matrix.layout.shape[0]
    formula = "2 * ceil(n / 128)" if format == "int8" else "ceil(n / 64)"
    statistics = _one_axis(call, STATISTICS[format], formula, statistics_length(format, count))
    if shape and statistics.dtype != call.array("input").dtype:
        call.refuse(statistics.name, f"dtype {call.array('input').dtype}, as input has", statistics.dtype)
    if format == "nf4":
        _one_axis(call, "quant", "", 16)
    return Weights(format, matrix, statistics, count // batches if batches > 1 else 0)


def _three_axes(call: Call, name: str, axes: str = "", expected: tuple[int, ...] | None = None) -> Stored:
    """The array with its omitted axes put back. An axis that is never stepped along gets a compact stride."""
    layout = call.rows(name, 3)
    shape = layout.shape
    if expected and shape != expected:
        call.refuse(name, f"shape {axes} = {expected}", f"shape {call.array(name).shape}")
    if max(shape) > MAX_LENGTH:
        call.refuse(name, f"no axis longer than {MAX_LENGTH}", f"shape {call.array(name).shape}")
    row_stride = layout.strides[1] if shape[1] > 1 and layout.size else shape[2]
    batch_stride = layout.strides[0] if shape[0] > 1 and layout.size else shape[1] * row_stride
    return Stored(name, Layout(layout.dtype, shape, (batch_stride, row_stride, 1), layout.misalignment))


def _one_axis(call: Call, name: str, formula: str, length: int) -> Stored:
    layout = call.array(name)
    call.require_compact_rows(name)
    if (layout.shape or (1,)) != (length,):
        expected = f"({formula},) = ({length},)" if formula else f"({length},)"
        call.refuse(name, f"shape {expected}", f"shape {layout.shape}")
    return Stored(name, layout)
