"""Instructions that the threads of a warp run together: shuffles, votes and reductions."""

from collections.abc import Callable

import numpy as np

from ...traits import WARP
from ..decoding import Decoder, Read, Run, Table
from ..lanes import Diverted, Lanes, warp_bits
from ..memory import poisoned

_LANE_BITS = np.uint32(1) << np.arange(WARP, dtype=np.uint32)
_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def present_bits(lanes: Lanes, flags: np.ndarray | bool = True) -> np.ndarray:
    """For each lane, a mask of the lanes of its warp that are in the set with their flag on."""
    present = np.zeros(lanes.batch.count, bool)
    present[lanes.index] = flags
    return warp_bits(present)[lanes.warps]


def require_own_bit(lanes: Lanes, masks: np.ndarray) -> None:
    if (masks != 0xFFFF_FFFF).any():
        lanes.require(masks & _LANE_BITS[lanes.ids & 31] != 0, "a thread is not in its own member mask")


def together(d: Decoder, run: Callable[[Lanes], None], members: Read | None = None) -> Run:
    """Lanes wait until all the members of their warp that have not exited are here. By default that is all 32."""
    d.drop("sync", "aligned")

    def run_together(lanes: Lanes) -> Diverted | None:
        masks = members(lanes) if members else np.array([0xFFFF_FFFF], np.uint32)
        require_own_bit(lanes, masks)
        if lanes.are_whole_warps:
            run(lanes)
            return None
        ready = masks & warp_bits(lanes.batch.alive)[lanes.warps] & ~present_bits(lanes) == 0
        if some := lanes.where(ready):
            if not members:
                some.require(present_bits(some) == 0xFFFF_FFFF, "this instruction needs all 32 threads of the warp")
            run(some)
        return lanes.block_unless(ready)

    return run_together


def _by_lane(lanes: Lanes, values: np.ndarray) -> np.ndarray:
    """Values at their lanes' places in the batch, with poison between."""
    everyone = poisoned(lanes.batch.count * values.itemsize).view(values.dtype)
    everyone[lanes.index] = values
    return everyone


def _members_of(lanes: Lanes, masks: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each lane, the 32 values of its warp, and which of them count."""
    counts = (masks & present_bits(lanes))[:, None] & _LANE_BITS != 0
    return _by_lane(lanes, values).reshape(-1, WARP)[lanes.warps], counts


def _results(d: Decoder) -> Callable[[Lanes, np.ndarray, np.ndarray], None]:
    """Writes `d|p`, where the predicate may be left out."""
    writes = [d.write(item, type) for item, type in zip(d.items(0), ("b32", "pred"), strict=False)]

    def write_both(lanes: Lanes, *values: np.ndarray) -> None:
        for write, value in zip(writes, values, strict=False):
            write(lanes, value)

    return write_both


def _shfl(d: Decoder) -> Run:
    d.need("sync")
    mode, type = d.need("up", "down", "bfly", "idx"), d.need("b32")
    write, value, selector, control = _results(d), d.read(1, type), d.read(2, "s32"), d.read(3, "s32")

    def run(lanes: Lanes) -> None:
        lane, step, segment = lanes.ids & 31, selector(lanes) & 31, control(lanes) >> 8 & 31
        limit = lane & segment | control(lanes) & 31 & ~segment
        if mode == "idx":
            source = lane & segment | step & ~segment
        else:
            source = lane - step if mode == "up" else lane + step if mode == "down" else lane ^ step
        is_valid = source >= limit if mode == "up" else source <= limit
        write(lanes, _by_lane(lanes, value(lanes))[lanes.ids - lane + np.where(is_valid, source, lane)], is_valid)

    return together(d, run, d.read(4, "u32"))


def _vote(d: Decoder) -> Run:
    d.need("sync")
    mode, type = d.need("all", "any", "uni", "ballot"), d.need("pred", "b32")
    write, flag, members = d.write(0, type), d.read(1, "pred"), d.read(2, "u32")

    def run(lanes: Lanes) -> None:
        voters, ayes = present_bits(lanes) & members(lanes), present_bits(lanes, flag(lanes)) & members(lanes)
        outcomes = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}
        write(lanes, outcomes[mode])

    return together(d, run, members)


def _match(d: Decoder) -> Run:
    mode, type = d.need("any", "all"), d.need("b32", "b64")
    write, value, members = _results(d), d.read(1, type), d.read(2, "u32")

    def run(lanes: Lanes) -> None:
        values, counts = _members_of(lanes, members(lanes), value(lanes))
        equal = counts & (values == value(lanes)[:, None])
        agree, bits = (equal == counts).all(1), warp_bits(equal)
        write(lanes, bits if mode == "any" else bits * agree, agree)

    return together(d, run, members)


def _redux(d: Decoder) -> Run:
    name, type = d.need(*_REDUCTIONS), d.need("u32", "s32", "b32")
    write, value, members = d.write(0, type), d.read(1, type), d.read(2, "u32")

    def run(lanes: Lanes) -> None:
        values, counts = _members_of(lanes, members(lanes), value(lanes))
        neutral = 0 if name in ("add", "xor") else value(lanes)[:, None]
        write(lanes, _REDUCTIONS[name].reduce(np.where(counts, values, neutral), axis=1))

    return together(d, run, members)


def _elect(d: Decoder) -> Run:
    write, members = _results(d), d.read(1, "u32")

    def run(lanes: Lanes) -> None:
        candidates = present_bits(lanes) & members(lanes)
        leader = np.bitwise_count(~candidates & (candidates - 1))
        write(lanes, leader, leader == lanes.ids & 31)

    return together(d, run, members)


def _activemask(d: Decoder) -> Run:
    write = d.write(0, d.need("b32"))
    return lambda lanes: write(lanes, present_bits(lanes))


TABLE: Table = {
    "shfl": _shfl,
    "vote": _vote,
    "match": _match,
    "redux": _redux,
    "elect": _elect,
    "activemask": _activemask,
}
