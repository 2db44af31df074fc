"""Plans the recurrences. A plan cannot see the cursors, so it judges the sequences by the tokens for each slot."""

from functools import partial
from math import prod

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisor
from ..plan import Argument, Plan, Step, Variant
from .arguments import array_arguments, counted, cursor_arguments
from .problem import Cursors, Mix

_DECODING_TOKENS = 2  # for each slot: up to this many, moving the state is most of the work
_MIN_PREFILL_TOKENS = 16
_GUESSED_STATE_BYTES, _AHEAD_BYTES = 8 * 2**20, 7 * 2**20  # that stay in L2 until they are needed
_V4_SEGMENTS = 8
_V4_DEPTH = 8
_STEPPED_DEPTH = {32: 4, 64: 4, 128: 2}  # by head size: what fits in shared memory


def plan_time_mix_v4(mix: Mix, traits: Traits) -> Plan:
    if not _has_work(mix):
        return Plan()
    plan, sequences, arguments = _find_sequences(mix, traits)
    channels = mix.result.shape[1]
    if not plan.steps:
        segments, depth, why = 1, 1, "few tokens for each slot"
    elif sequences * channels > traits.sm_count * 256 or mix.result.shape[0] < sequences * 4 * _V4_DEPTH:
        segments, depth, why = 1, _V4_DEPTH, "the sequences are short, or fill the GPU with a thread to a channel"
    else:
        segments, depth, why = _V4_SEGMENTS, _V4_DEPTH, "few long sequences, so warps take their tokens in parallel"
    width = 128 if segments == 1 else 32
    strips = cdiv(channels, width)
    variant = Variant.of("rwkv/time_mix_v4.ptx", traits, T=mix.result.dtype, SEGMENTS=segments, DEPTH=depth)
    arguments |= array_arguments(mix, ("token",), state=("slot", "row"), time_decay=(), time_first=())
    arguments |= {"channels": channels, "strips": divisor(strips)}
    plan.steps.append(Step(variant, counted(mix, sequences * strips), segments * width, arguments, why))
    return plan


def plan_time_mix(mix: Mix, traits: Traits) -> Plan:
    if not _has_work(mix):
        return Plan()
    plan, sequences, arguments = _find_sequences(mix, traits)
    heads = mix.result.shape[1]
    arguments |= array_arguments(mix, ("token", "head"), state=("slot", "row", "head"), u=("head",))
    arguments["heads"] = divisor(heads)
    is_prefill = bool(plan.steps)
    obstacle = _chunk_obstacle(mix, traits) if is_prefill else "few tokens for each slot"
    if obstacle:
        plan.steps.append(_stepped(mix, traits, arguments, sequences * heads, is_prefill, obstacle))
    else:
        plan.steps.append(_chunked(mix, traits, arguments, sequences * heads))
    return plan


def _has_work(mix: Mix) -> bool:
    return bool(prod(mix.result.shape) and mix.arrays["state"].shape[0])


def _is_prefill(cursors: Cursors) -> bool:
    return cursors.tokens >= _MIN_PREFILL_TOKENS and cursors.tokens > _DECODING_TOKENS * cursors.slots


def _find_sequences(mix: Mix, traits: Traits) -> tuple[Plan, int, dict[str, Argument]]:
    """Blocks go by token when decoding, and otherwise by slot, through a table that a first step makes."""
    assert mix.cursors
    plan, arguments = Plan(), cursor_arguments(mix.cursors)
    if not _is_prefill(mix.cursors):
        return plan, mix.cursors.tokens, arguments | {"starts": 0}
    arguments["starts"] = plan.reserve(4 * mix.cursors.slots)
    variant, why = Variant.of("rwkv/sequence_starts.ptx", traits), "many tokens for each slot, so blocks go by slot"
    plan.steps.append(Step(variant, cdiv(mix.cursors.tokens, 256), 256, dict(arguments), why))
    return plan, mix.cursors.slots, arguments


def _chunk_obstacle(mix: Mix, traits: Traits) -> str:
    if "kappa" not in mix.arrays:
        return "a decay may be 0, and chunks divide by it"
    if mix.result.dtype == "f32":
        return "f32 needs more precision than the tensor cores have"
    if traits.arch < 80:
        return f"sm_{traits.arch} has no tf32"
    if mix.result.shape[2] != 64:
        return "chunks need heads of 64"
    if not all(array.is_aligned for array in mix.arrays.values()):
        return "some rows are not aligned to 16 bytes"
    return ""


def _chunked_variant(dtype: str, heads: int, traits: Traits) -> Variant:
    """With the most warps for each head with which all heads are on the GPU at once."""
    variant = partial(Variant.of, "rwkv/time_mix_chunked.ptx", traits, T=dtype)
    for warps in (4, 2):
        overlapped = variant(WARPS=warps, OVERLAP=1)
        blocks = traits.shared_bytes // overlapped.exports["SHARED_BYTES"]
        if heads <= blocks * traits.sm_count:
            return overlapped
    # Without overlap a block hides its waits behind other blocks, which takes shared memory for at least three.
    plain = variant(WARPS=2, OVERLAP=0)
    return plain if traits.shared_bytes >= 3 * plain.exports["SHARED_BYTES"] else overlapped


def _chunked(mix: Mix, traits: Traits, arguments: dict[str, Argument], heads: int) -> Step:
    variant = _chunked_variant(mix.result.dtype, heads, traits)
    warps = variant.exports["THREADS"] // 32
    why = f"16-bit heads of 64, so chunks on the tensor cores; {heads} heads get {warps} warps each"
    return Step.of(variant, counted(mix, heads), arguments, why, spreads=True)


def _prefetches(mix: Mix) -> dict[str, Argument]:
    state, (tokens, heads, size) = mix.arrays["state"], mix.result.shape
    slots, share = state.shape[0], 4 * (size + 1) * size
    is_small = 4 * prod(state.shape) <= _GUESSED_STATE_BYTES
    is_dense = state.is_aligned and state.strides[1:3] == (4 * heads * size, 4 * size)
    return {
        "guessed_slots": slots * (is_small and tokens >= slots),
        "ahead_tokens": cdiv(_AHEAD_BYTES, heads * share),
        "ahead_bytes": share * (is_dense and not is_small),
    }


def _stepped(mix: Mix, traits: Traits, arguments: dict[str, Argument], heads: int, is_prefill: bool, why: str) -> Step:
    head_size = mix.result.shape[2]
    size = min(size for size in _STEPPED_DEPTH if size >= head_size)
    if is_prefill:
        parts = 2 if size > 32 and heads <= traits.sm_count else 1
        lanes = 8 * parts
    else:
        parts, lanes = 1, 4 if size <= 64 else 8  # with 4, a warp moves whole cache lines of the state
    variant = Variant.of(
        "rwkv/time_mix_stepped.ptx",
        traits,
        T=mix.result.dtype,
        VERSION=7 if "kappa" in mix.arrays else 6,
        SIZE=size,
        LANES=lanes,
        DEPTH=_STEPPED_DEPTH[size] if is_prefill else 1,
        VECTOR=int(mix.arrays["state"].is_aligned),
    )
    blocks, threads = counted(mix, heads * parts), size * lanes // parts // 4
    arguments = arguments | {"head_size": head_size}
    if variant.exports["GUESSES"]:
        arguments |= _prefetches(mix)
    return Step(variant, blocks, threads, arguments, f"token by token: {why}", spreads=is_prefill)
