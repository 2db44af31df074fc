"""Bulk copies, with and without a tensor map. Each thread that issues one is dealt with by itself."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from ....source.syntax import Address
from ...protocol import TensorShape
from .. import spaces, tensor_map
from ..addresses import RANK_SHIFT
from ..batch import Batch
from ..clocks import Access, Actor
from ..decoding import DTYPES, Decoder, Run
from ..faults import Fault, Unsupported
from ..lanes import Lanes
from ..spaces import SHARED_SPACES, UNITS
from .atomic import operation_of
from .mbarrier import Mbarriers, each_mbarrier, offsets_of, shared_address
from .move import drop_cache_hints, gather


class _Box(NamedTuple):
    """What one copy moves: `part` of an array of `shape` is `inside`, a view of global memory; the rest is zeros."""

    shape: tuple[int, ...]
    part: tuple[slice, ...]
    inside: np.ndarray
    address: int  # of `inside`, or 0 if that is a copy
    swizzle: int = 0
    alignment: int = 16
    type: str = ""

    def note(self, lane: Lanes, access: Access) -> None:
        grid, inside = lane.batch.grid, self.inside
        if grid.races and inside.size and (buffer := grid.memory.near(self.address)):
            offsets = self.address - buffer.address + np.tensordot(inside.strides, np.indices(inside.shape), 1)
            grid.races.note(lane, buffer, offsets.reshape(1, -1), inside.itemsize, access)

    def addresses(self, lane: Lanes, start: np.ndarray) -> np.ndarray:
        """Of its 16-byte units in shared memory."""
        spaces.require_aligned(lane, start, self.alignment)
        return spaces.swizzled(start[:, None] + np.arange(0, prod(self.shape) * self.inside.itemsize, 16), self.swizzle)


class _BulkStores:
    """For each warp, the stamp and the instruction of its latest one."""

    def __init__(self, batch: Batch) -> None:
        self.latest: dict[int, tuple[int, int]] = {}


def require_stores_awaited(batch: Batch) -> None:
    for warp, (stamp, pc) in batch.state(_BulkStores).latest.items():
        if stamp > batch.clocks.known[warp, batch.clocks.column(Actor.BULK_STORE, np.array(warp))]:
            batch.pc = pc
            raise Fault(
                "the block exits while this store may still read its shared memory: a wait is missing", 32 * warp
            )


def _global_bytes(lane: Lanes, address: int, nbytes: int) -> np.ndarray:
    memory = lane.batch.grid.memory
    if reason := memory.why_outside(address, nbytes):
        raise Fault(reason, int(lane.ids[0]))
    return memory.view(address, nbytes)


def _check_corner(lane: Lanes, tensor: TensorShape, corner: list[int], is_store: bool) -> None:
    if len(corner) != len(tensor.shape):
        raise Fault(f"{len(corner)} coordinates for a tensor of rank {len(tensor.shape)}", int(lane.ids[0]))
    if corner[0] * tensor.itemsize % 16 or (is_store and min(corner) < 0):
        rule = "its rows must start at a multiple of 16 bytes, and a store's coordinates must not be negative"
        raise Fault(f"a box at {corner}: {rule}", int(lane.ids[0]))


def _tensor_box(lane: Lanes, tensor: TensorShape, address: int, corner: list[int], is_store: bool) -> _Box:
    lengths = list(tensor.shape)
    if is_store:  # a store is clipped to 16 bytes, not to the element
        lengths[0] += -lengths[0] % (16 // tensor.itemsize)
    steps = (1, *(tensor.steps or ())[1:])
    shape, part, strides = [], [], []
    for length, stride, side, step, first in zip(
        lengths, (tensor.itemsize, *tensor.strides), tensor.box, steps, corner, strict=True
    ):
        shape.append(-(-side // step))
        low = min(max(0, -(first // step)), shape[-1])
        part.append(slice(low, max(low, min(shape[-1], -((first - length) // step)))))
        strides.append(stride * step)
        address += (first + low * step) * stride
    counts = [each.stop - each.start for each in part]
    span = tensor.itemsize + sum((count - 1) * stride for count, stride in zip(counts, strides, strict=True))
    dtype = UNITS[tensor.itemsize]
    if all(counts):
        inside = np.ndarray(counts[::-1], dtype, _global_bytes(lane, address, span), strides=strides[::-1])
    else:
        inside = np.empty(counts[::-1], dtype)
    type = f"{tensor.kind.replace('i', 's')}{8 * tensor.itemsize}"
    return _Box(tuple(shape[::-1]), tuple(part[::-1]), inside, address, tensor.swizzle, 128, type)


def _im2col_box(lane: Lanes, tensor: TensorShape, address: int, corner: list[int], offsets: list[int]) -> _Box:
    """Base pixels step through the corners' box from `corner` on, and each gives the pixel that lies `offsets` on."""
    assert tensor.corners and tensor.steps
    (channels, pixels), (channel, *bases, image), thread = tensor.box, corner, int(lane.ids[0])
    if len(offsets) != len(bases) or max(offsets) >> tensor_map.im2col_bits(len(corner)):
        raise Fault(f"offsets {offsets}: each axis of an image needs one, and they share 16 bits", thread)
    carry, positions = np.arange(pixels), []
    for base, offset, length, step, low, high in zip(
        bases, offsets, tensor.shape[1:], tensor.steps[1:], *tensor.corners, strict=False
    ):
        if not low <= base < length + high:
            raise Fault(f"a box at {corner}: its first pixel must lie between the corners {tensor.corners}", thread)
        if (base - low) % step:
            raise Unsupported("an im2col box that starts between two steps")
        carry, index = np.divmod(carry + (base - low) // step, -((low - length - high) // step))
        positions.append(low + index * step + offset)
    places = np.stack([*positions, image + carry], 1)
    is_inside = ((places >= 0) & (places < tensor.shape[1:])).all(1)
    data, wanted = np.zeros((pixels, channels), UNITS[tensor.itemsize]), np.arange(channel, channel + channels)
    has_channel = (wanted >= 0) & (wanted < tensor.shape[0])
    indices = (places[is_inside] * tensor.strides).sum(1, keepdims=True) // tensor.itemsize + wanted[has_channel]
    if indices.size:
        memory = _global_bytes(lane, address, (int(indices.max()) + 1) * tensor.itemsize)
        data[np.ix_(is_inside, has_channel)] = memory.view(data.dtype)[indices]
    return _Box(data.shape, (slice(None),), data, 0, tensor.swizzle, 128)


def _size(d: Decoder) -> Callable[[Lanes], int]:
    size = d.read(2, "u32")

    def read(lane: Lanes) -> int:
        lane.require(size(lane) % 16 == 0, "the size of a bulk copy must be a multiple of 16")
        return int(size(lane)[0])

    return read


def _global_side(d: Decoder, which: int, is_tensor: bool, is_im2col: bool = False) -> Callable[[Lanes], _Box]:
    address, operand = d.address(which, "global"), d.operand(which)
    if not is_tensor:
        size = _size(d)

        def run_of_bytes(lane: Lanes) -> _Box:
            spaces.require_aligned(lane, address(lane), 16)
            start = int(address(lane)[0])
            return _Box((size(lane),), (slice(None),), _global_bytes(lane, start, size(lane)), start)

        return run_of_bytes
    if not isinstance(operand, Address) or len(operand.extras) != 1:
        raise d.unsupported()
    corner = gather(d, d.items(operand.extras[0]), "s32")
    offsets = gather(d, d.items(3), "u16") if is_im2col else None

    def box(lane: Lanes) -> _Box:
        tensor, base = tensor_map.decode(_global_bytes(lane, int(address(lane)[0]), 128).tobytes())
        if is_im2col != bool(tensor.corners):
            raise Fault("the instruction and its tensor map must both be tiled, or both im2col", int(lane.ids[0]))
        _check_corner(lane, tensor, first := corner(lane)[0].tolist(), is_store=which == 0)
        if offsets:
            return _im2col_box(lane, tensor, base, first, offsets(lane)[0].tolist())
        return _tensor_box(lane, tensor, base, first, is_store=which == 0)

    return box


def _deliver(lane: Lanes, addresses: np.ndarray, units: np.ndarray, mbarrier: np.ndarray) -> None:
    """Writes shared memory, and counts the bytes off on an mbarrier in the same block."""
    batch, width = lane.batch, units.itemsize
    lane.require(
        addresses[:, 0] >> RANK_SHIFT == mbarrier >> RANK_SHIFT, "the mbarrier is not in the destination's block"
    )
    barrier = batch.state(Mbarriers).at(int(offsets_of(lane, mbarrier, True)[0]), int(lane.ids[0]))
    offsets = spaces.shared_offsets(lane, addresses, width, may_be_remote=True)
    batch.races.write_stamped(lane.ids, offsets, width, barrier.column, barrier.stamp)
    batch.shared.view(units.dtype)[offsets[0] // width] = units
    barrier.change(transactions=-units.nbytes)


def _load(d: Decoder, space: str, is_tensor: bool) -> Callable[[Lanes], None]:
    which, is_im2col = 2 if is_tensor else 3, bool(d.take("im2col"))
    destination, mbarrier = d.address(0, space), d.address(which, space)
    source = _global_side(d, 1, is_tensor, is_im2col)
    blocks = d.read(which + 1 + is_im2col, "u16") if d.take("multicast::cluster") else None

    def run(lane: Lanes) -> None:
        box = source(lane)
        box.note(lane, Access.READ)
        data = np.zeros(box.shape, box.inside.dtype)
        data[box.part] = box.inside
        units, addresses = data.reshape(-1).view(UNITS[16]), box.addresses(lane, destination(lane))
        if not len(units):
            return
        if not blocks:
            _deliver(lane, addresses, units, mbarrier(lane))
            return
        within = 2**RANK_SHIFT - 1
        for rank in np.flatnonzero(int(blocks(lane)[0]) >> np.arange(16) & 1) << RANK_SHIFT:
            _deliver(lane, addresses & within | rank, units, mbarrier(lane) & within | rank)

    return run


def _store(d: Decoder, space: str, is_tensor: bool) -> Callable[[Lanes], None]:
    destination, source = _global_side(d, 0, is_tensor), d.address(1, space)
    reduction = d.take("reduce") and d.need("add", "min", "max", "inc", "dec", "and", "or", "xor")
    own_type = d.type() if reduction and not is_tensor else ""
    d.drop("noftz")

    def run(lane: Lanes) -> None:
        batch, box, warp = lane.batch, destination(lane), int(lane.warps[0])
        if prod(box.shape):
            units = spaces.read_asynchronously(lane, box.addresses(lane, source(lane)), Actor.BULK_STORE)
            values, inside = units.view(box.inside.dtype).reshape(box.shape)[box.part], box.inside
            if reduction:
                type = own_type or box.type
                values, inside = values.view(DTYPES[type]), inside.view(DTYPES[type])
                values = operation_of(reduction, type)(inside, values)
            box.note(lane, Access.UPDATE if reduction else Access.WRITE)
            inside[...] = values
            batch.state(_BulkStores).latest[warp] = int(batch.clocks.now[Actor.BULK_STORE, warp]), batch.pc

    return run


def one_by_one(run: Callable[[Lanes], None]) -> Run:
    def run_each(lanes: Lanes) -> None:
        for i in range(lanes.count):
            run(Lanes(lanes.batch, lanes.ids[i : i + 1]))

    return run_each


def bulk_copy(d: Decoder) -> Run:
    if d.take("prefetch"):
        d.modifiers.clear()
        return lambda lanes: None
    is_tensor = bool(d.take("tensor"))
    drop_cache_hints(d)
    d.drop("1d", "2d", "3d", "4d", "5d", "tile")
    destination, source = d.need("global", *SHARED_SPACES), d.need("global", *SHARED_SPACES)
    if source == "global" and d.need("mbarrier::complete_tx::bytes"):
        return one_by_one(_load(d, destination, is_tensor))
    if destination == "global" and d.need("bulk_group"):
        return one_by_one(_store(d, source, is_tensor))
    raise d.unsupported()


def store_async(d: Decoder) -> Run:
    """st.async: registers go to the shared memory of a block of the cluster, and complete on its mbarrier."""
    d.need("mbarrier::complete_tx::bytes")
    d.drop("weak", "cluster", "v2", "v4")
    space, type = d.take("shared::cluster"), d.type()
    address, values, mbarrier = shared_address(d, 0, space), gather(d, d.items(1), type), shared_address(d, 2, space)
    width = len(d.items(1)) * DTYPES[type].itemsize

    def run(lane: Lanes) -> None:
        spaces.require_aligned(lane, address(lane), width)
        _deliver(lane, address(lane)[:, None], values(lane).view(UNITS[width])[0], mbarrier(lane))

    def release_and_run(lanes: Lanes) -> None:
        """Its completion is a release, so an answer tells a block that its last message has been read."""
        warps = lanes.distinct_warps
        clocks = lanes.batch.clocks.release(warps)
        for barrier, positions in each_mbarrier(lanes, lanes.spread(mbarrier(lanes)), True):
            rows = np.searchsorted(warps, np.unique(lanes.warps[positions]))
            np.maximum(barrier.arrived, clocks[rows].max(0), out=barrier.arrived)
        one_by_one(run)(lanes)

    return release_and_run
