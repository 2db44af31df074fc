"""Instructions that the threads of a warp run together: shuffles, votes and reductions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...traits import WARP
from ..decoding import Decoder, Read, Run, Table, Write
from ..lanes import Diverted, Lanes, warp_bits
from ..memory import poisoned

Results = tuple[np.ndarray, ...]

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


class Exchange(NamedTuple):
    """`compute` takes the lanes, their member masks and their operands, and gives the values of `d|p`."""

    kind: str  # threads meet only at instructions of one kind
    compute: Callable[..., Results]
    reads: list[Read]
    writes: list[Write]

    def finish(self, lanes: Lanes, results: Any) -> None:
        for write, values in zip(self.writes, results, strict=False):
            write(lanes, values)


def _exchange(d: Decoder, compute: Callable[..., Results], result: str, *types: str) -> Run:
    """`types` are those of the operands before the member mask."""
    d.need("sync")
    reads = [d.read(1 + len(types), "u32"), *(d.read(i, type) for i, type in enumerate(types, 1))]
    writes = [d.write(item, type) for item, type in zip(d.items(0), (result, "pred"), strict=False)]
    each = d.linked.exchanges[d.pc] = Exchange(d.statement.instruction.mnemonic, compute, reads, writes)
    return together(d, lambda lanes: each.finish(lanes, compute(lanes, *[read(lanes) for read in reads])), reads[0])


def meet_across_branches(exchanges: Mapping[int, Exchange], waiting: Mapping[int, Lanes]) -> Diverted:
    """Runs those of the waiting threads whose members all wait at instructions of one kind, with the same mask."""
    met = []
    for kind in {exchanges[pc].kind for pc in waiting if pc in exchanges}:
        groups = [(pc, lanes) for pc, lanes in waiting.items() if pc in exchanges and exchanges[pc].kind == kind]
        ids = np.concatenate([lanes.ids for _, lanes in groups])
        order, batch = np.argsort(ids), groups[0][1].batch
        columns = (
            [np.full(lanes.count, pc), *(lanes.spread(read(lanes)) for read in exchanges[pc].reads)]
            for pc, lanes in groups
        )
        pcs, masks, *operands = (np.concatenate(each)[order] for each in zip(*columns, strict=True))
        everyone = Lanes(batch, ids[order])
        theirs, counts = _members_of(everyone, masks, masks)
        ready = masks & warp_bits(batch.alive)[everyone.warps] == warp_bits(counts & (theirs == masks[:, None]))
        if some := everyone.where(ready):
            results = exchanges[groups[0][0]].compute(some, masks[ready], *(each[ready] for each in operands))
            for pc, _ in groups:
                if lanes := some.where(is_here := pcs[ready] == pc):
                    exchanges[pc].finish(lanes, [some.spread(values)[is_here] for values in results])
                    met.append((pc, lanes))
    return met


def _shfl(d: Decoder) -> Run:
    mode, type = d.need("up", "down", "bfly", "idx"), d.need("b32")

    def compute(lanes: Lanes, _: np.ndarray, value: np.ndarray, selector: np.ndarray, control: np.ndarray) -> Results:
        lane, step, segment = lanes.ids & 31, selector & 31, control >> 8 & 31
        limit = lane & segment | control & 31 & ~segment
        if mode == "idx":
            source = lane & segment | step & ~segment
        else:
            source = lane - step if mode == "up" else lane + step if mode == "down" else lane ^ step
        is_valid = source >= limit if mode == "up" else source <= limit
        return _by_lane(lanes, value)[lanes.ids - lane + np.where(is_valid, source, lane)], is_valid

    return _exchange(d, compute, type, type, "s32", "s32")


def _vote(d: Decoder) -> Run:
    mode = d.need("all", "any", "uni", "ballot")

    def compute(lanes: Lanes, masks: np.ndarray, flag: np.ndarray) -> Results:
        voters, ayes = present_bits(lanes) & masks, present_bits(lanes, flag) & masks
        return ({"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}[mode],)

    return _exchange(d, compute, d.need("pred", "b32"), "pred")


def _match(d: Decoder) -> Run:
    mode = d.need("any", "all")

    def compute(lanes: Lanes, masks: np.ndarray, value: np.ndarray) -> Results:
        values, counts = _members_of(lanes, masks, value)
        equal = counts & (values == value[:, None])
        agree, bits = (equal == counts).all(1), warp_bits(equal)
        return bits if mode == "any" else bits * agree, agree

    return _exchange(d, compute, "b32", d.need("b32", "b64"))


def _redux(d: Decoder) -> Run:
    name, type = d.need(*_REDUCTIONS), d.need("u32", "s32", "b32")

    def compute(lanes: Lanes, masks: np.ndarray, value: np.ndarray) -> Results:
        values, counts = _members_of(lanes, masks, value)
        neutral = 0 if name in ("add", "xor") else value[:, None]
        return (_REDUCTIONS[name].reduce(np.where(counts, values, neutral), axis=1),)

    return _exchange(d, compute, type, type)


def _elect(d: Decoder) -> Run:
    def compute(lanes: Lanes, masks: np.ndarray) -> Results:
        candidates = present_bits(lanes) & masks
        leader = np.bitwise_count(~candidates & (candidates - 1))
        return leader, leader == lanes.ids & 31

    return _exchange(d, compute, "b32")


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
