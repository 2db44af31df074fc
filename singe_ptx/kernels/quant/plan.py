"""Chooses the kernels for a layer's product."""

from functools import lru_cache

from ...devices.traits import Traits
from ..arithmetic import cdiv
from ..gemm.plan import plan_tiles, unsplit_mma_step, wgmma_nanoseconds
from ..gemm.problem import Product
from ..plan import SPARE_SCRATCH_BYTES, Plan, Pointer, Step
from ..stored import Stored
from ..tiles.tma import is_within_tma_limits
from .expand import expand_step, expanded_row_bytes, pieces
from .fma import fma_step
from .mma import mma_step
from .problem import Linear, Weights
from .tiling import MOST_CONTESTED_TOKENS, Work, choose_tiling, nanoseconds
from .wgmma import wgmma_step, work_of

_MAX_FMA_TOKENS = 4  # one pass over the weights serves so many
_MAX_FMA_TOKENS_BEFORE_SPLITTING = 24  # where the tensor cores would need a copy of the weights in three parts
_MIN_DENSE_TOKENS = 65  # before Hopper
_FEWEST_CONTESTED_TOKENS = 17  # on Hopper, where from here on the estimates decide
_EPILOGUE_SHARE = 0.04  # that the dense kernel may hide, where a tile has many tokens
_MIN_TOKENS_FOR_DECODED_COPY = 512
# Tensor cores truncate as they add, by up to 3e-9 of the result for each term. These many stay within 2e-5 and 1e-4.
_MAX_STRICT_REDUCTION = 4096
_MAX_UNROUNDED_REDUCTION = 32768
_MAX_REDUCTION = 81920  # for the other tolerances; 64 rows in three parts must also fit a copy
_COPY_BYTES = SPARE_SCRATCH_BYTES // 2 - 256  # for each operand


def plan_linear(linear: Linear, traits: Traits) -> Plan:
    if not linear.output.layout.size:
        return Plan()
    linear = _with_batches_as_tokens(linear)
    if obstacle := _tensor_core_obstacle(linear, traits):
        return Plan([fma_step(linear, traits, obstacle)])
    if not _shares_a_type(linear, traits):
        return _plan_on_copies(linear, traits, "bf16", "vfr", "vrf")
    weight_parts = "" if _are_weights_ready(linear, traits) and not _repays_decoding_first(linear, traits) else "v"
    input_parts = "" if _is_readable(Weights.plain(linear.input), traits) else "v"
    if weight_parts or input_parts:
        return _plan_on_copies(linear, traits, linear.input.dtype, weight_parts, input_parts)
    if _suits_dense_kernels(linear, traits):
        return plan_tiles(Plan(), _as_dense(linear), traits)
    return Plan([_tensor_core_step(linear, traits)])


def few_token_step(linear: Linear, traits: Traits) -> Step | None:
    """For 16-bit or f32 weights of the input's type: the one launch that beats the dense kernels, if there is one."""
    is_readable = traits.has_mma(linear.input.dtype) and _are_weights_ready(linear, traits)
    if linear.tokens <= _MAX_FMA_TOKENS or (is_readable and linear.reduction > _longest_reduction(linear)):
        return fma_step(linear, traits, _tensor_core_obstacle(linear, traits))
    if linear.reduction and is_readable and not _suits_dense_kernels(linear, traits):
        return _tensor_core_step(linear, traits) if _is_readable(Weights.plain(linear.input), traits) else None
    return None


def _with_batches_as_tokens(linear: Linear) -> Linear:
    """Batches that share their weights read them once if their tokens are evenly spaced."""
    arrays = linear.input, linear.output
    if linear.batches == 1 or linear.weights.matrix.layout.shape[0] > 1 or linear.batches * linear.tokens > 2**30:
        return linear
    if linear.tokens > 1 and any(array.batch_bytes != linear.tokens * array.row_bytes for array in arrays):
        return linear

    def merged(array: Stored) -> Stored:
        (batches, tokens, width), strides = array.layout.shape, array.layout.strides
        stride = strides[1 if tokens > 1 else 0]
        layout = array.layout._replace(
            shape=(1, batches * tokens, width), strides=(batches * tokens * stride, stride, 1)
        )
        return array._replace(layout=layout)

    return linear._replace(input=merged(linear.input), epilogue=linear.epilogue._replace(out=merged(linear.output)))


def _tensor_core_obstacle(linear: Linear, traits: Traits) -> str:
    """Why f32 arithmetic is needed, or is faster."""
    if not linear.reduction:
        return "the reduction is empty"
    decodes_in_16_bits = linear.may_round and linear.weights.statistics
    if linear.tokens <= (2 if decodes_in_16_bits else _MAX_FMA_TOKENS):
        return "f32 arithmetic keeps up with memory for so few tokens"
    if linear.reduction > _longest_reduction(linear):
        return "the tensor cores would miss the tolerance"
    if not _shares_a_type(linear, traits):
        if traits.arch < 80:
            return f"sm_{traits.arch} has tensor cores for f16 only"
        if linear.tokens <= _MAX_FMA_TOKENS_BEFORE_SPLITTING:
            return "no 16-bit type suits both operands, and few tokens do not repay splitting them"
    elif not _are_weights_ready(linear, traits) and linear.tokens <= _MAX_FMA_TOKENS:
        return "few tokens do not repay an aligned copy of the weights"
    return ""


def _longest_reduction(linear: Linear) -> int:
    """Over which the tensor cores stay within the tolerance."""
    if linear.output.dtype != "f32":
        return _MAX_REDUCTION
    if linear.weights.format == linear.input.dtype:
        return _MAX_UNROUNDED_REDUCTION if linear.may_round else _MAX_STRICT_REDUCTION
    return _MAX_REDUCTION if linear.may_round else 0


def _shares_a_type(linear: Linear, traits: Traits) -> bool:
    """Whether the tensor cores take the input's type, and the weights may be rounded to it."""
    weights, dtype = linear.weights, linear.input.dtype
    if not traits.has_mma(dtype):
        return False
    if dtype == "f16":  # which lacks the range of bf16
        return (weights.statistics or weights.matrix).dtype == "f16"
    return weights.format == dtype or linear.may_round or linear.output.dtype == "bf16"


def _is_readable(operand: Weights, traits: Traits) -> bool:
    """Whether the tensor-core kernel can load it as it lies."""
    if not traits.has_wgmma:
        return operand.has_runs_of(16 if operand.statistics else 8)
    layout = operand.matrix.layout
    repeats = any(stride == 0 for _, stride in layout.axes)
    return operand.has_runs_of(64 if operand.statistics else 1) and is_within_tma_limits(operand.matrix) and not repeats


def _are_weights_ready(linear: Linear, traits: Traits) -> bool:
    weights = linear.weights
    return _is_readable(weights, traits) and (bool(weights.statistics) or weights.format == linear.input.dtype)


def _suits_dense_kernels(linear: Linear, traits: Traits) -> bool:
    """They have larger tiles, and store one while they multiply the next."""
    if linear.weights.statistics or linear.batches not in (1, linear.weights.matrix.layout.shape[0]):
        return False
    if not traits.has_wgmma:
        return linear.tokens >= _MIN_DENSE_TOKENS
    if linear.tokens > MOST_CONTESTED_TOKENS:
        return True
    return linear.tokens >= _FEWEST_CONTESTED_TOKENS and _is_dense_faster(work_of(linear), traits)


@lru_cache(maxsize=4096)
def _is_dense_faster(work: Work, traits: Traits) -> bool:
    tiling = choose_tiling(work, traits)
    if work.tokens <= 64 and tiling.groups > 1:  # 128 rows at a time fill the SMs worse than the dense kernel's 96
        return True
    dense = wgmma_nanoseconds(work.batches, work.tokens, work.rows, work.reduction, traits)
    return dense < nanoseconds(work, tiling, traits) * (1 + _EPILOGUE_SHARE * (work.tokens > 64))


def _as_dense(linear: Linear) -> Product:
    weights = linear.weights.matrix._replace(transposed=True)
    return Product(linear.epilogue, linear.input, weights, is_interleaved=linear.epilogue.gated)


def _repays_decoding_first(linear: Linear, traits: Traits) -> bool:
    """Without wgmma, the tiles that decode are small, and the dense kernel is about twice as fast."""
    if traits.has_wgmma or not linear.weights.statistics or linear.tokens < _MIN_TOKENS_FOR_DECODED_COPY:
        return False
    return _suits_dense_kernels(linear._replace(weights=Weights.plain(linear.weights.matrix)), traits)


def _tensor_core_step(linear: Linear, traits: Traits) -> Step:
    if traits.has_wgmma:
        return wgmma_step(linear, traits, "Hopper, and several tokens")
    is_large = linear.tokens >= _MIN_TOKENS_FOR_DECODED_COPY
    if is_large and _suits_dense_kernels(linear, traits) and linear.input.has_whole_chunks:
        return unsplit_mma_step(_as_dense(linear), traits)
    return mma_step(linear, traits, f"several tokens, and sm_{traits.arch} has no wgmma")


def _plan_on_copies(linear: Linear, traits: Traits, dtype: str, weight_parts: str, input_parts: str) -> Plan:
    """Copies each operand that has `parts`, a piece at a time so that scratch memory stays small."""
    row_bytes = expanded_row_bytes(linear.reduction, weight_parts or input_parts)
    room = _COPY_BYTES // row_bytes
    rows = _even_share(linear.rows, room) if weight_parts else linear.rows
    tokens = _even_share(linear.tokens, room) if input_parts else linear.tokens
    batches = min(linear.batches, room // max(rows * bool(weight_parts), tokens * bool(input_parts)))
    plan = Plan()
    weight_scratch = plan.reserve(batches * rows * row_bytes * bool(weight_parts))
    input_scratch = plan.reserve(batches * tokens * row_bytes * bool(input_parts))
    copies: dict[str, tuple[Weights, Stored]] = {}

    def copied(source: Weights, parts: str, target: Pointer) -> Stored:
        if source.matrix.name not in copies or copies[source.matrix.name][0] != source:
            step, copy = expand_step(source, dtype, parts, target, traits)
            plan.steps.append(step)
            copies[source.matrix.name] = source, copy
        return copies[source.matrix.name][1]

    for piece in pieces(linear, batches, rows, tokens):
        if weight_parts:
            piece = piece._replace(weights=Weights.plain(copied(piece.weights, weight_parts, weight_scratch)))
        if input_parts:
            piece = piece._replace(input=copied(Weights.plain(piece.input), input_parts, input_scratch))
        plan.steps.append(_tensor_core_step(piece, traits))
    return plan


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal pieces. If there are several it is a multiple of 64, which keeps them aligned."""
    return count if count <= most else 64 * cdiv(cdiv(count, 64), cdiv(cdiv(count, 64), most // 64))
