"""What a call of `linear` asks for."""

from ...arguments.layout import Layout
from ...dtypes import HALF
from ..call import Call
from ..packed.packing import Packed
from ..packed.problem import Product
from ..quant.problem import MAX_LENGTH, Linear, Weights
from ..stored import Stored
from ..tiles.epilogue import Epilogue


def one_slab(name: str, layout: Layout) -> Stored:
    """A matrix with a contiguous last axis, as [1, rows, columns]. An unused stride becomes a compact one."""
    rows, width = layout.shape
    stride = layout.strides[0] if rows > 1 and width else width
    return Stored(name, Layout(layout.dtype, (1, rows, width), (0, stride, 1), layout.misalignment))


def matrix(call: Call, name: str, axes: str = "", expected: tuple[int, int] | None = None) -> Stored:
    layout = call.rows(name, 2)
    if expected and layout.shape != expected:
        call.refuse(name, f"shape {axes} = {expected}", f"shape {call.array(name).shape}")
    if max(layout.shape) > MAX_LENGTH:
        call.refuse(name, f"no axis longer than {MAX_LENGTH}", f"shape {layout.shape}")
    return one_slab(name, layout)


def describe_epilogue(call: Call, tokens: int, columns: int, dtype: str) -> Epilogue:
    """For sums of that shape. `dtype` is the type that a bias is likely to have."""
    gated, bias, residual = call.given("gated"), None, None
    if gated and columns % 2:
        call.refuse("weight", "an even number of rows, the gates' and then as many more", columns)
    axes, shape = "(T, N/2)" if gated else "(T, N)", (tokens, columns >> gated)
    if call.given("bias"):
        bias = matrix(call, "bias", "(1, N)", (1, columns))
        if gated:
            halves = Layout(bias.dtype, (2, 1, columns // 2), (columns // 2, 0, 1), bias.layout.misalignment)
            bias = Stored("bias", halves)
    if call.given("residual"):
        residual = matrix(call, "residual", axes, shape)
    return Epilogue(matrix(call, "output", axes, shape), call.given("act"), gated, bias, residual, stand_by=dtype)


def _weight(call: Call, dtype: str, reduction: int) -> Stored:
    layout = call.array("weight")
    if layout.dtype != dtype:
        call.refuse("weight", f"dtype {dtype}, as input has", layout.dtype)
    if layout.rank > 2 or layout.with_rank(2).shape[1] != reduction or max(layout.shape, default=0) > MAX_LENGTH:
        call.refuse("weight", f"shape (N, K), with K = {reduction} and N up to {MAX_LENGTH}", f"shape {layout.shape}")
    if layout.has_compact_rows:
        return one_slab("weight", layout.with_rank(2))
    layout = layout.with_rank(2)
    flipped = layout._replace(shape=layout.shape[::-1], strides=layout.strides[::-1])
    if not flipped.has_compact_rows:
        call.refuse("weight", "one contiguous axis", f"strides {layout.strides}")
    return one_slab("weight", flipped)._replace(transposed=True)


def _packed_product(call: Call, source: Stored) -> Product:
    packing, (_, tokens, reduction) = call.array("weight").packing, source.layout.shape
    if source.dtype not in HALF:
        call.refuse("input", "dtype f16 or bf16, beside a QuantizedWeight", source.dtype)
    if packing.shape != (packing.rows, reduction):
        call.refuse("weight", f"shape (N, K), with K = {reduction}", f"shape {packing.shape}")
    return Product(Packed("weight", packing), source, describe_epilogue(call, tokens, packing.rows, source.dtype))


def describe_linear(call: Call) -> Linear | Product:
    """A weight that is `transposed` is stored [inputs, outputs]. Gated ones are still one slab."""
    source = matrix(call, "input")
    if call.array("weight").packing:
        return _packed_product(call, source)
    _, tokens, reduction = source.layout.shape
    weight = _weight(call, source.dtype, reduction)
    columns = weight.layout.shape[2 if weight.transposed else 1]
    return Linear(Weights.plain(weight), source, describe_epilogue(call, tokens, columns, source.dtype), may_round=True)
