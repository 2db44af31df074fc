"""Plans the depthwise causal convolution of a stream, and the moves of its state."""

from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant, pointers
from .plan import plan_convolution
from .problem import SMALL, Convolution, StateCopy, StateUpdate

_THREADS = 128
_PREFILL_WIDTHS = (2, 3, 4)
_PREFILL_UNROLL = 3


def plan_prefill(conv: Convolution, traits: Traits) -> Plan:
    length, lanes, count = conv.width.input, 16 // conv.input.itemsize, conv.output_count
    is_aligned = not (conv.input.layout.misalignment or conv.out.layout.misalignment)
    is_flat = length == conv.width.output and count % lanes == 0 and is_aligned
    if not (is_flat and conv.taps in _PREFILL_WIDTHS and lanes <= length < SMALL // 2 and 0 < count // length < SMALL):
        return plan_convolution(conv, traits)
    variant = Variant.of("conv/causal_prefill.ptx", traits, T=conv.dtype, WIDTH=conv.taps, UNROLL=_PREFILL_UNROLL)
    arguments: dict[str, Argument] = {
        **pointers("out", "input", "weight", "bias"),
        "count": count,
        "reciprocal": 2**64 // length,
        "length": length,
        "channels": conv.groups,
        **divisors(by_length=length, by_channels=conv.groups),
    }
    grid = cdiv(count, _THREADS * _PREFILL_UNROLL * lanes)
    return Plan(
        [Step(variant, grid, _THREADS, arguments, "input and out are the same whole number of aligned vectors")]
    )


def plan_update(update: StateUpdate, traits: Traits) -> Plan:
    if not update.rows:
        return Plan()
    arguments: dict[str, Argument] = {
        **pointers("out", "conv_state", "input", "weight", "bias"),
        "rows": update.rows,
        "width": update.width,
        **divisors(channels=update.channels),
    }
    variant = Variant.of("conv/causal_update.ptx", traits, T=update.dtype)
    return Plan([Step(variant, cdiv(update.rows, _THREADS), _THREADS, arguments, "a thread for each row")])


def plan_state_copy(copy: StateCopy, traits: Traits) -> Plan:
    count = copy.rows * copy.slots
    if not count:
        return Plan()
    arguments: dict[str, Argument] = {
        **pointers("conv_state", "input"),
        "count": count,
        "width": copy.width,
        "length": copy.length,
        "slots": copy.slots,
        **divisors(by_slots=copy.slots),
    }
    variant = Variant.of("conv/causal_state.ptx", traits, BITS=8 * ITEMSIZE[copy.dtype])
    return Plan([Step(variant, cdiv(count, _THREADS), _THREADS, arguments, "a thread for each sample")])
