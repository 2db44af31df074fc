"""A layer with so few tokens that they hardly share an expert. It is two launches, which stream the matrices."""

from ...devices.traits import WARP, Traits
from ..arithmetic import divisor
from ..plan import Argument, Step, Variant
from ..stored import Stored
from ..tiles import machine
from ..tiles.epilogue import array_arguments
from .problem import Layer

_MOST_CHOICES = 16  # as in ptx/moe/few_summed.ptx
_MOST_TOKENS = 8
_SORTING_NANOSECONDS = 6000  # that the sort, the sum and the gaps around them add to a layer


def has_few_tokens(layer: Layer, traits: Traits) -> bool:
    """Whether `few_token_steps` takes the layer, and the experts that it reads twice cost less than a sort."""
    (tokens, choices), (experts, hidden, inner) = layer.ids.layout.shape, layer.down.layout.shape
    if not (tokens <= _MOST_TOKENS and 0 < choices <= _MOST_CHOICES and experts and inner):
        return False
    if any(each.layout.packing or not each.has_whole_chunks for each in (layer.input, layer.gate_up, layer.down)):
        return False
    repeats = tokens * (tokens - 1) / 2 * choices**2 / experts
    return machine.streaming_nanoseconds(repeats * 6 * hidden * inner, traits) <= _SORTING_NANOSECONDS


def few_token_steps(layer: Layer, values: Stored, traits: Traits) -> list[Step]:
    """`values` is for the hidden values, a row for each assignment. The ids are dense."""
    (tokens, choices), (experts, hidden, inner) = layer.ids.layout.shape, layer.down.layout.shape
    (act, bias), down_bias = layer.gating, layer.down_bias

    def variant(name: str, **constants: object) -> Variant:
        return Variant.of(f"moe/{name}.ptx", traits, T=values.dtype, IDS=layer.ids.index_type, UNROLL=2, **constants)

    def operands(matrices: Stored, vectors: Stored, near: int, far: int) -> dict[str, Argument]:
        arguments: dict[str, Argument] = {
            "vectors": vectors.pointer,
            "vector_stride": vectors.row_bytes,
            "ids": layer.ids.pointer,
        }
        sizes = {"experts": experts, "chunks": vectors.layout.shape[1] // 8}
        distances = {"near": near * matrices.row_bytes, "far": far * matrices.row_bytes}
        return {**array_arguments("matrices", matrices), **arguments, **sizes, **distances}

    gated = variant("few_gated", ACT=act, BIAS=bias.dtype if bias else "none")
    first = operands(layer.gate_up, layer.input, inner, 1) | array_arguments("out", values)
    first |= {"choices": divisor(choices), "columns": inner}
    if bias:
        first |= {"bias": bias.pointer, "bias_stride": bias.row_bytes}
    types = {"WEIGHTS": layer.weights.dtype, "DOWN_BIAS": down_bias.dtype if down_bias else "none"}
    summed = variant("few_summed", **types, **layer.epilogue.constants())
    second = operands(layer.down, values, 1, 2) | array_arguments("weights", layer.weights) | layer.epilogue.arguments()
    if down_bias:
        second |= array_arguments("down_bias", down_bias)
    return [
        Step.of(gated, (inner // 8, tokens * choices), first, "so few tokens are bound by reading their experts"),
        Step(summed, (hidden // 4, tokens), (WARP, choices), second, "a block adds up a token's choices itself"),
    ]
