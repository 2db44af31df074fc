"""Hopper's warpgroup products. The result is made at once, but its registers may not be touched until it is awaited."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ....source.syntax import Name
from ...traits import WARP
from .. import numerics, spaces
from ..addresses import RANK_SHIFT
from ..batch import Batch, Register
from ..clocks import Actor
from ..decoding import DTYPES, Decoder, Run, Table
from ..faults import Fault, Unsupported
from ..lanes import Diverted, Lanes
from .matrix import ELEMENT_TYPES, accumulator_fragments, elements, fragment_rows, shape_of
from .move import gather
from .warp import together

_GROUP = 4 * WARP
_SWIZZLES = (0, 128, 64, 32)  # by the top two bits of a descriptor
_K_BYTES = 32


class _InFlight:
    """For each register that a wgmma has used: per warp, the stamp of the latest that did."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.stamps: dict[Register, np.ndarray] = {}
        self.results: set[Register] = set()  # the others are only read
        self._blocks: dict[tuple[Register, ...], tuple[np.ndarray, np.ndarray]] = {}

    def use(self, registers: tuple[Register, ...], warps: np.ndarray) -> np.ndarray:
        """Marks registers as in flight, and returns one array that has them as its rows."""
        if registers not in self._blocks:
            block = np.stack([self._batch.registers[register] for register in registers])
            stamps = np.max(
                [self.stamps.get(each, np.zeros(self._batch.count // WARP, np.int32)) for each in registers], 0
            )
            self._blocks = {others: kept for others, kept in self._blocks.items() if set(others).isdisjoint(registers)}
            self._blocks[registers] = block, stamps
            self._batch.registers.update(zip(registers, block, strict=True))
            self.stamps.update(dict.fromkeys(registers, stamps))
        block, stamps = self._blocks[registers]
        stamps[warps] = self._batch.clocks.now[Actor.WGMMA, warps]
        return block


def guarding_accumulators(d: Decoder, run: Run) -> Run:
    """Makes any other instruction check that it leaves the registers of a running wgmma alone."""
    if "wgmma" not in d.linked.features or d.opcode == "wgmma":
        return run
    registers = tuple(d.registers)
    written = {d.register(item) for item in d.items(0) if isinstance(item, Name)} if d.operands else set()

    def guarded(lanes: Lanes) -> Diverted | None:
        flight, clocks = lanes.batch.state(_InFlight), lanes.batch.clocks
        for register in registers:
            if register in flight.stamps and (register in written or register in flight.results):
                warps = lanes.distinct_warps
                busy = flight.stamps[register][warps] > clocks.known[warps, clocks.column(Actor.WGMMA, _leaders(lanes))]
                if busy.any():
                    reason = "a register belongs to a wgmma that has not been waited for"
                    raise Fault(reason, WARP * int(warps[np.argmax(busy)]))
        return run(lanes)

    return guarded


def _leaders(lanes: Lanes) -> np.ndarray:
    """For each distinct warp, the first of its warpgroup."""
    warps = lanes.distinct_warps
    return warps - warps % lanes.batch.grid.block_warps % 4


def _by_warpgroup(d: Decoder, run: Callable[[Lanes], None]) -> Run:
    d.drop("sync", "aligned")

    def run_whole_groups(lanes: Lanes) -> Diverted:
        leaders = lanes.ids - lanes.ids % lanes.batch.block_lanes % _GROUP
        ready = np.bincount(leaders)[leaders] == _GROUP
        if some := lanes.where(ready):
            run(some)
        return lanes.block_unless(ready)

    return run_whole_groups


@lru_cache(maxsize=256)
def _unit_offsets(layout: int, length: int, k_major: bool) -> np.ndarray:
    """Of an operand's 16-byte units, before the swizzle: (length, 2) if K-major, else (16, length / 8)."""
    leading, stride, span = (layout >> 16 & 0x3FFF) << 4, (layout >> 32 & 0x3FFF) << 4, _SWIZZLES[layout >> 62]
    rows, units = np.ogrid[: length if k_major else 16, : 2 if k_major else length // 8]
    if not span:
        between_rows, between_units = (stride, leading) if k_major else (leading, stride)
        return rows // 8 * between_rows + rows % 8 * 16 + units * between_units
    return rows // 8 * stride + rows % 8 * span + 16 * units % span + 16 * units // span * leading


def _shared_operand(lanes: Lanes, descriptors: np.ndarray, type: str, length: int, k_major: bool) -> np.ndarray:
    """(warpgroups, length, k)"""
    each = lanes.spread(descriptors).reshape(-1, _GROUP)
    lanes.require((each == each[:, :1]).ravel(), "the threads of a warpgroup have different descriptors")
    leaders = Lanes(lanes.batch, lanes.ids[::_GROUP])
    rows = []
    for descriptor, rank in zip(each[:, 0].tolist(), lanes.batch.rank[leaders.index].tolist(), strict=True):
        if descriptor >> 49 & 7:
            raise Unsupported("a matrix descriptor with a base offset")
        addresses = ((descriptor & 0x3FFF) << 4) + _unit_offsets(descriptor >> 16 << 16, length, k_major).ravel()
        rows.append(spaces.swizzled(addresses, _SWIZZLES[descriptor >> 62]) + (rank << RANK_SHIFT))
    numbers = elements(spaces.read_asynchronously(leaders, np.array(rows), Actor.WGMMA), type, np.float32)
    return (
        numbers.reshape(len(rows), length, -1) if k_major else numbers.reshape(len(rows), -1, length).transpose(0, 2, 1)
    )


def _registers(d: Decoder, which: int, count: int) -> tuple[Register, ...]:
    registers = tuple(register for item in d.items(which) if (register := d.register(item)))
    if len(registers) != count or any(register.dtype != np.uint32 for register in registers):
        raise Fault(f"a fragment must be {count} registers of 32 bits")
    return registers


def _multiply(d: Decoder) -> Run:
    (m, n, k), result = shape_of(d), d.need("f32", "s32")
    a_type, b_type = d.need(*ELEMENT_TYPES), d.need(*ELEMENT_TYPES)
    if m != 64 or k * DTYPES[a_type].itemsize != _K_BYTES:
        raise d.unsupported()
    accumulators, a_in_registers = _registers(d, 0, n // 2), len(d.items(1)) > 1
    a_registers = _registers(d, 1, 4) if a_in_registers else ()
    a, b = gather(d, d.items(1), "b32") if a_in_registers else d.read(1, "b64"), d.read(2, "b64")
    accumulates, flags = d.read(3, "pred"), [d.integer(i) for i in range(4, len(d.operands))]
    is_negated = flags[:2] in ([1, -1], [-1, 1])
    a_k_major, b_k_major = (not flag for flag in [0, 0, *flags[2:]][-2:])

    def run(lanes: Lanes) -> None:
        if a_in_registers:
            left = fragment_rows(elements(a(lanes), a_type, np.float32), 4, 2).reshape(-1, m, k)
        else:
            left = _shared_operand(lanes, a(lanes), a_type, m, a_k_major)
        right = _shared_operand(lanes, b(lanes), b_type, n, b_k_major)
        product = accumulator_fragments(((-left if is_negated else left) @ right.transpose(0, 2, 1)).reshape(-1, 16, n))
        flight = lanes.batch.state(_InFlight)
        if a_in_registers:
            flight.use(a_registers, lanes.distinct_warps)
        flight.results.update(accumulators)
        block = flight.use(accumulators, lanes.distinct_warps).view(DTYPES[result])
        total, adds = product.astype(block.dtype, copy=False), accumulates(lanes)
        if adds.any():
            total = (
                total + block[:, lanes.index] if adds.all() else np.where(adds, total + block[:, lanes.index], total)
            )
        block[:, lanes.index] = numerics.canonical(total, numerics.F32) if result == "f32" else total

    return _by_warpgroup(d, run)


def _wgmma(d: Decoder) -> Run:
    operation = d.need("mma_async", "fence", "commit_group", "wait_group")
    if operation == "mma_async":
        return _multiply(d)
    if operation == "wait_group":
        pending = d.integer(0)
        return together(
            d, lambda lanes: lanes.batch.clocks.wait(Actor.WGMMA, lanes.distinct_warps, pending, _leaders(lanes))
        )
    if operation == "commit_group":
        return _by_warpgroup(d, lambda lanes: lanes.batch.clocks.commit(Actor.WGMMA, lanes.distinct_warps))
    return together(d, lambda lanes: None)


TABLE: Table = {"wgmma": _wgmma}
