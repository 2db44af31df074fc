"""Chooses the kernel for a convolution."""

from ...devices.traits import Traits
from ..arithmetic import round_up
from ..plan import Plan
from .direct import plan_direct, plan_window
from .gather import count_tiles, has_mma, plan_gather
from .problem import Convolution
from .wgmma import plan_wgmma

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
