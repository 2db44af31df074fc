"""cp.async, and the way to the bulk copies and stores that share an opcode with others."""

import numpy as np

from .. import spaces
from ..clocks import EPOCH, Actor
from ..decoding import Decoder, Run, Table
from ..lanes import Lanes
from ..spaces import SHARED_SPACES, UNITS
from . import tma
from .mbarrier import each_mbarrier, shared_address
from .move import drop_cache_hints, store


def _copy(d: Decoder) -> Run:
    has_policy = "L2::cache_hint" in d.modifiers
    drop_cache_hints(d)
    destination, source = d.address(0, d.need("shared", "shared::cta")), d.address(1, d.need("global"))
    width = d.integer(2)
    if width not in (4, 8, 16):
        raise d.unsupported()
    has_size = len(d.operands) > 3 + has_policy
    register = d.register(3) if has_size else None
    size_type = "pred" if register and register.dtype == bool else "u32"
    size = d.read(3 if has_size else 2, size_type)

    def run(lanes: Lanes) -> None:
        sizes = lanes.spread(np.where(size(lanes), 0, width) if size_type == "pred" else size(lanes))
        lanes.require(sizes <= width, "the source size is more than the copy size")
        addresses, targets, data = source(lanes), destination(lanes), np.zeros(lanes.count, UNITS[width])
        spaces.require_aligned(lanes, addresses, width)
        spaces.require_aligned(lanes, targets, width)
        if whole := lanes.where(sizes == width):
            data[sizes == width] = spaces.load(whole, "global", addresses[sizes == width], width)
        for byte in range(int(sizes[sizes < width].max(initial=0))):
            chosen = (sizes < width) & (sizes > byte)
            some = Lanes(lanes.batch, lanes.ids[chosen])
            data.view(np.uint8).reshape(-1, width)[chosen, byte] = spaces.load(
                some, "global", addresses[chosen] + byte, 1
            )
        offsets = spaces.shared_offsets(lanes, targets, width, may_be_remote=False)
        lanes.batch.races.write(lanes.ids, offsets, width, Actor.COPY)
        units = lanes.batch.shared.view(UNITS[width])
        units[offsets // width] = data
        spaces.require_agreement(lanes, units.take(offsets // width), data)

    return run


def _arrive(d: Decoder) -> Run:
    """The mbarrier's phase completes only after the thread's copies so far."""
    counts, address = d.take("noinc"), shared_address(d, 0, d.take(*SHARED_SPACES))
    d.drop("arrive", "b64")

    def run(lanes: Lanes) -> None:
        clocks = lanes.batch.clocks
        for barrier, positions in each_mbarrier(lanes, address(lanes), False):
            warps = np.unique(lanes.warps[positions])
            barrier.arrived[clocks.column(Actor.COPY, warps)] = clocks.now[Actor.COPY, warps] + EPOCH - 1
            barrier.change(len(positions) if counts else 0)
        clocks.commit(Actor.COPY, lanes.distinct_warps)

    return run


def _group(d: Decoder, operation: str, actor: Actor) -> Run:
    d.drop("read")
    pending = d.integer(0) if operation == "wait_group" else 0

    def run(lanes: Lanes) -> None:
        if operation != "wait_group":
            lanes.batch.clocks.commit(actor, lanes.distinct_warps)
        if operation != "commit_group":
            lanes.batch.clocks.wait(actor, lanes.distinct_warps, pending)

    return run


def _cp(d: Decoder) -> Run:
    d.need("async")
    is_bulk = d.take("bulk")
    if operation := d.take("commit_group", "wait_group", "wait_all"):
        return _group(d, operation, Actor.BULK_STORE if is_bulk else Actor.COPY)
    return tma.bulk_copy(d) if is_bulk else _arrive(d) if d.take("mbarrier") else _copy(d)


TABLE: Table = {"cp": _cp, "st": lambda d: tma.store_async(d) if d.take("async") else store(d)}
