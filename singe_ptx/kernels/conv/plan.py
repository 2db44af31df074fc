"""Chooses the kernel for a convolution, and plans the small kernels beside them."""

from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant
from .direct import plan_direct, plan_window
from .gather import count_tiles, has_mma, plan_gather
from .problem import SMALL, Convolution, StateCopy, StateUpdate, Unfolding
from .wgmma import plan_wgmma

_THREADS = 128
_PREFILL_WIDTHS = (2, 3, 4)
_PREFILL_UNROLL = 3
_IM2COL_TILE_BITS, _IM2COL_MAX_WIDTH_BITS = 11, 6

# The fewest channels to a group for which a matrix product's tiles are full enough to pay.
_WGMMA_CHANNELS, _WGMMA_WEIGHTS = 32, 384  # input channels, and those times the output channels
_SPLIT_USES = 256  # of an f32 input, for splitting it to cost less than the tensor cores save
_FEW_TILES = 4  # SMs to a tile
_MMA_CHANNELS, _FMA_CHANNELS = 9, 25
_GATHER_CHANNELS = 4  # where the taps cannot be unrolled


def _wgmma_pays(conv: Convolution, traits: Traits) -> bool:
    if conv.dtype == "f32":
        # Six passes on a few SMs lose to one that is split over all of them.
        if conv.taps * round_up(conv.group_out, 64) < _SPLIT_USES or _FEW_TILES * count_tiles(conv) < traits.sm_count:
            return False
    elif conv.group_in < 64 and conv.group_out <= 64:  # both sides of a tile would be mostly empty
        return False
    return conv.group_in >= _WGMMA_CHANNELS and conv.group_in * conv.group_out >= _WGMMA_WEIGHTS


def plan_convolution(conv: Convolution, traits: Traits) -> Plan:
    if not conv.output_count:
        return Plan()
    if not conv.group_in or not conv.input_pixels:
        return plan_direct(conv, traits, "the input is empty")
    planners = []
    if traits.has_wgmma and _wgmma_pays(conv, traits):
        planners.append(plan_wgmma)
    # A window thread loads an input for every product of a 1 x 1 convolution, so there gathering pays sooner.
    # Nor can windows split a long reduction that has few outputs.
    is_starved = conv.group_in >= _WGMMA_CHANNELS and _FEW_TILES * count_tiles(conv) <= traits.sm_count
    if is_starved or conv.group_out >= (_MMA_CHANNELS if has_mma(conv, traits) or conv.taps == 1 else _FMA_CHANNELS):
        planners += [plan_gather, plan_window]
    else:
        planners += [plan_window, plan_gather] if conv.group_out >= _GATHER_CHANNELS else [plan_window]
    plans = (planner(conv, traits) for planner in planners)
    return next(filter(None, plans), None) or plan_direct(conv, traits, "no tiled kernel takes this geometry")


def plan_prefill(conv: Convolution, traits: Traits) -> Plan:
    length, lanes, count = conv.width.input, 16 // conv.input.itemsize, conv.output_count
    is_flat = length == conv.width.output and not (count % lanes or conv.input.misalignment or conv.out.misalignment)
    if not (is_flat and conv.taps in _PREFILL_WIDTHS and lanes <= length < SMALL // 2 and 0 < count // length < SMALL):
        return plan_convolution(conv, traits)
    variant = Variant.of("conv/causal_prefill.ptx", traits, T=conv.dtype, WIDTH=conv.taps, UNROLL=_PREFILL_UNROLL)
    arguments = {
        **_pointers("out", "input", "weight", "bias"),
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
    arguments = {
        **_pointers("out", "conv_state", "input", "weight", "bias"),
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
    arguments = {
        **_pointers("conv_state", "input"),
        "count": count,
        "width": copy.width,
        "length": copy.length,
        "slots": copy.slots,
        **divisors(by_slots=copy.slots),
    }
    variant = Variant.of("conv/causal_state.ptx", traits, BITS=8 * ITEMSIZE[copy.dtype])
    return Plan([Step(variant, cdiv(count, _THREADS), _THREADS, arguments, "a thread for each sample")])


def plan_im2col(unfolding: Unfolding, traits: Traits) -> Plan:
    axis = unfolding.width
    columns = unfolding.group_in * axis.kernel
    if not unfolding.batch * columns * axis.output:
        return Plan()
    bits = min((columns - 1).bit_length(), _IM2COL_MAX_WIDTH_BITS)
    down, across = cdiv(axis.output, 2 ** (_IM2COL_TILE_BITS - bits)), cdiv(columns, 2**bits)
    arguments = {
        **_pointers("out", "input"),
        "input_batch_bytes": unfolding.input.batch_bytes,
        "input_group_bytes": 4 * unfolding.group_in * axis.input,
        "input_length": axis.input,
        "output_length": axis.output,
        "stride": axis.stride,
        "dilation": axis.dilation,
        "first": axis.first,
        "columns": columns,
        "tile_bits": bits,
        **divisors(taps=axis.kernel, groups=unfolding.groups, tiles_down=down, tiles_across=across),
    }
    grid = unfolding.batch * unfolding.groups * down * across
    return Plan([Step(Variant.of("conv/im2col.ptx", traits), grid, 256, arguments, f"tiles of {2**bits} column(s)")])


def _pointers(*names: str) -> dict[str, Argument]:
    return {name: Pointer(name) for name in names}
