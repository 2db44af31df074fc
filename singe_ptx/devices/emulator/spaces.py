"""Finding the bytes behind addresses in any state space, with every check that an access gets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .addresses import GLOBAL_BASE, LOCAL_BASE, LOCAL_BYTES, RANK_SHIFT, SHARED_WINDOW, SHARED_WINDOW_BYTES, SLOT_SHIFT
from .clocks import Access, Actor
from .faults import Fault
from .lanes import Lanes

SHARED_SPACES = ("shared", "shared::cta", "shared::cluster")
UNITS = {width: np.dtype(f"u{width}" if width <= 8 else f"V{width}") for width in (1, 2, 4, 8, 16, 32)}

_EVERY = slice(None)


class Piece(NamedTuple):
    """The lanes `chosen` from a set access `units[places]`."""

    chosen: slice | np.ndarray
    units: np.ndarray
    places: np.ndarray


def load(lanes: Lanes, space: str, addresses: np.ndarray, width: int, access: Access = Access.READ) -> np.ndarray:
    """One unit of `width` bytes for each lane. Addresses are int64."""
    pieces = list(locate(lanes, space, addresses, width, access))
    if len(pieces) == 1:
        return pieces[0].units.take(pieces[0].places)
    values = np.empty(lanes.count, UNITS[width])
    for chosen, units, index in pieces:
        values[chosen] = units.take(index)
    return values


def store(lanes: Lanes, space: str, addresses: np.ndarray, values: np.ndarray, access: Access = Access.WRITE) -> None:
    for chosen, units, index in locate(lanes, space, addresses, values.itemsize, access):
        units[index] = values[chosen]
        if access is Access.WRITE and space in SHARED_SPACES:
            require_agreement(lanes, units.take(index), values)


def read_bytes(lane: Lanes, space: str, address: int, count: int) -> bytes:
    """For one lane."""
    return b"".join(load(lane, space, np.array([address + i]), 1).tobytes() for i in range(count))


def require_agreement(lanes: Lanes, stored: np.ndarray, values: np.ndarray) -> None:
    if stored.tobytes() != values.tobytes():
        lanes.require(stored == values, "a race in shared memory: two threads write different values to one address")


def locate(lanes: Lanes, space: str, addresses: np.ndarray, width: int, access: Access) -> Iterator[Piece]:
    require_aligned(lanes, addresses, width)
    if space in SHARED_SPACES:
        offsets = shared_offsets(lanes, addresses, width, space == "shared::cluster")
        getattr(lanes.batch.races, access.value)(lanes.ids, offsets, width)
        yield _piece(lanes.batch.shared, offsets, width)
    elif space == "local":
        local, offsets = lanes.batch.local, addresses - LOCAL_BASE
        _require_room(lanes, offsets, width, "local")
        yield _piece(local.reshape(-1), lanes.ids * local.shape[1] + offsets, width)
    elif space == "global" or addresses.min() >= GLOBAL_BASE:
        yield from _global_pieces(lanes, addresses, width, access)
    else:
        yield from _generic_pieces(lanes, addresses, width, access)


def require_aligned(lanes: Lanes, addresses: np.ndarray, alignment: int) -> None:
    if np.bitwise_or.reduce(addresses) & (alignment - 1):
        at = np.argmax(addresses & (alignment - 1) != 0)
        address = int(addresses[at]) % 2**64
        raise Fault(f"a misaligned access: {address:#x} is not a multiple of {alignment}", int(lanes.ids[at]))


def shared_offsets(lanes: Lanes, addresses: np.ndarray, width: int, may_be_remote: bool) -> np.ndarray:
    """Where shared addresses, one for each lane or a row of them, lie in the batch's shared memory."""
    batch = lanes.batch
    blocks = lanes.blocks.reshape(-1, *[1] * (addresses.ndim - 1))
    if batch.cluster_blocks > 1:
        ranks = addresses >> RANK_SHIFT
        shift = ranks - blocks % batch.cluster_blocks
        if shift.any():
            allowed = (ranks < batch.cluster_blocks) & (ranks >= 0) if may_be_remote else shift == 0
            reach = "cluster" if may_be_remote else "block"
            lanes.require(allowed.reshape(lanes.count, -1).all(1), f"a shared address outside the {reach}")
            blocks = blocks + shift
            is_running = np.take(batch.alive.reshape(batch.block_count, -1).any(1), blocks)
            lanes.require(is_running.reshape(lanes.count, -1).all(1), "an access to a block that has already exited")
        addresses = addresses - (ranks << RANK_SHIFT)
    _require_room(lanes, addresses, width, "shared")
    return blocks * len(batch.grid.shared_room) + addresses


def read_asynchronously(lanes: Lanes, addresses: np.ndarray, actor: Actor) -> np.ndarray:
    """A row of 16-byte units of the block's shared memory for each lane."""
    offsets = shared_offsets(lanes, addresses, 16, may_be_remote=False)
    lanes.batch.races.read(lanes.ids, offsets, 16, actor)
    return lanes.batch.shared.view(UNITS[16]).take(offsets >> 4)


def swizzled(addresses: np.ndarray, span: int) -> np.ndarray:
    """TMA's and wgmma's swizzle of 16-byte units within `span` bytes; a span of 0 is none."""
    return addresses ^ (addresses >> 3 & span - 16) if span else addresses


def is_in(addresses: np.ndarray, space: str) -> np.ndarray:
    """Whether generic addresses lie in a space."""
    if space in SHARED_SPACES:
        return (addresses >= SHARED_WINDOW) & (addresses < SHARED_WINDOW + SHARED_WINDOW_BYTES)
    if space == "local":
        return (addresses >= LOCAL_BASE) & (addresses < LOCAL_BASE + LOCAL_BYTES)
    return ~(is_in(addresses, "shared") | is_in(addresses, "local"))


def _piece(data: np.ndarray, offsets: np.ndarray, width: int) -> Piece:
    return Piece(_EVERY, data.view(UNITS[width]), offsets >> (width.bit_length() - 1))


def _require_room(lanes: Lanes, offsets: np.ndarray, width: int, space: str) -> None:
    grid = lanes.batch.grid
    segment, room = (
        (grid.shared, grid.shared_room) if space == "shared" else (grid.linked.local, grid.linked.local.room())
    )
    left = room.take(offsets, mode="clip")
    if left.min() < width:
        at = np.unravel_index(np.argmax(left < width), left.shape)
        raise Fault(segment.why_outside(int(offsets[at]), width, space), int(lanes.ids[at[0]]))


def _global_pieces(lanes: Lanes, addresses: np.ndarray, width: int, access: Access) -> Iterator[Piece]:
    memory = lanes.batch.grid.memory
    low, high = int(addresses.min()), int(addresses.max())
    if low >> SLOT_SHIFT != high >> SLOT_SHIFT:
        slots = addresses >> SLOT_SHIFT
        for slot in np.unique(slots):
            chosen = slots == slot
            for piece in _global_pieces(Lanes(lanes.batch, lanes.ids[chosen]), addresses[chosen], width, access):
                yield piece._replace(chosen=chosen)
        return
    for address in (low, high):
        if reason := memory.why_outside(address % 2**64, width):
            raise Fault(reason, int(lanes.ids[np.argmax(addresses == address)]))
    buffer = memory.near(low)
    assert buffer
    if races := lanes.batch.grid.races:
        races.note(lanes, buffer, addresses - buffer.address, width, access)
    yield _piece(buffer.data, addresses - buffer.address, width)


def _generic_pieces(lanes: Lanes, addresses: np.ndarray, width: int, access: Access) -> Iterator[Piece]:
    for space, window in (("shared::cluster", SHARED_WINDOW), ("local", 0), ("global", 0)):
        chosen = np.flatnonzero(is_in(addresses, space))
        if len(chosen):
            for piece in locate(
                Lanes(lanes.batch, lanes.ids[chosen]), space, addresses[chosen] - window, width, access
            ):
                yield piece._replace(chosen=chosen[piece.chosen])
