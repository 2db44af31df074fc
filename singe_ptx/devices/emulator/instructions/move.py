"""Moves, loads, stores and address conversions."""

from collections.abc import Callable, Sequence
from itertools import islice, takewhile

import numpy as np

from ....source.syntax import Address, Operand, Vector
from .. import spaces
from ..addresses import RANK_SHIFT, SHARED_WINDOW
from ..clocks import Access
from ..decoding import DTYPES, Decoder, Read, Run, Table, Write
from ..faults import Fault
from ..lanes import Lanes
from ..spaces import SHARED_SPACES, UNITS
from ..uses import is_strong, is_swap

SCOPES = ("cta", "cluster", "gpu", "sys")
_SPACES = (*SHARED_SPACES, "global", "local", "const", "param", "param::entry", "param::func")
_CACHE_OPERATORS = ("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")


def state_space(d: Decoder) -> str:
    """Parameters and constants have generic addresses here, as "" has."""
    space = d.take(*_SPACES)
    return space if space in (*SHARED_SPACES, "global", "local") else ""


def drop_cache_hints(d: Decoder) -> None:
    d.drop(*_CACHE_OPERATORS, *(modifier for modifier in d.modifiers if modifier.startswith(("L1::", "L2::"))))


def gather(d: Decoder, items: Sequence[Operand], type: str) -> Read:
    """Reads several operands as the columns of one array."""
    reads = [d.read(item, type) for item in items]

    def read_all(lanes: Lanes) -> np.ndarray:
        values = np.empty((lanes.count, len(reads)), DTYPES[type])
        for i, read in enumerate(reads):
            values[:, i] = read(lanes)
        return values

    return read_all


def scatter(d: Decoder, items: Sequence[Operand], type: str) -> Write:
    """Writes the bytes of each lane's value, or row of values, across several registers."""
    writes = [d.write(item, type) for item in items]

    def write_all(lanes: Lanes, values: np.ndarray) -> None:
        columns = np.ascontiguousarray(values).view(DTYPES[type]).reshape(-1, len(writes))
        for i, write in enumerate(writes):
            write(lanes, columns[:, i])

    return write_all


def fence(lanes: Lanes) -> None:
    lanes.batch.clocks.fence(lanes.distinct_warps)
    if races := lanes.batch.grid.races:
        races.fence(lanes)


def fenced(d: Decoder, run: Run) -> Run:
    """An access with .acquire or .release orders shared memory as a fence does."""
    order = d.take("acquire", "release", "acq_rel")
    d.drop("relaxed", "volatile", "mmio", *SCOPES)

    def run_fenced(lanes: Lanes) -> None:
        if order != "acquire":
            fence(lanes)
        run(lanes)
        if order != "release":
            fence(lanes)

    return run_fenced if order else run


def _seeds_a_swap(d: Decoder) -> bool:
    """Whether a load may be the first guess of a compare-and-swap loop, which is right whatever it reads."""
    if "swaps" not in d.linked.features:
        return False
    ahead = (each.instruction for each in islice(d.linked.statements, d.pc, d.statement.frame.end))
    for each in takewhile(lambda each: each.opcode not in ("bar", "barrier"), ahead):
        if is_swap(each) or (each.opcode == "call" and d.linked.loaded.may_swap(each, d.statement.scope)):
            return True
    return False


def _vector(d: Decoder, which: int) -> tuple[Sequence[Operand], str, int]:
    """The data operands of a load or store, their type, and their width together."""
    count, type, items = int((d.take("v2", "v4", "v8") or "v1")[1]), d.type(), d.items(which)
    width = count * DTYPES[type].itemsize
    if len(items) != count or width not in UNITS:
        raise d.unsupported()
    drop_cache_hints(d)
    return items, type, width


def _ld(d: Decoder) -> Run:
    space, (items, type, width) = state_space(d), _vector(d, 0)
    address, write = d.address(1, space), scatter(d, items, type)
    operand = d.operand(1)
    symbol = d.symbol(operand.base) if isinstance(operand, Address) and operand.base and not operand.indexed else None
    if isinstance(operand, Address) and symbol and symbol.space == "param":
        if not 0 <= operand.displacement <= symbol.variable.nbytes - width:
            raise Fault(
                f"{width} bytes at offset {operand.displacement} lie outside the parameter {symbol.variable.name}"
            )
        start = symbol.address + operand.displacement
        return lambda lanes: write(lanes, lanes.batch.grid.memory.view(lanes.batch.grid.parameters + start, width))
    is_atomic = is_strong(d.modifiers) or (
        space != "local" and not (symbol and symbol.space == "local") and _seeds_a_swap(d)
    )
    access = Access.UPDATE if is_atomic else Access.READ
    return fenced(d, lambda lanes: write(lanes, spaces.load(lanes, space, address(lanes), width, access)))


def store(d: Decoder) -> Run:
    space, (items, type, width) = state_space(d), _vector(d, 1)
    address, read = d.address(0, space), gather(d, items, type)
    access = Access.UPDATE if is_strong(d.modifiers) else Access.WRITE
    return fenced(
        d, lambda lanes: spaces.store(lanes, space, address(lanes), read(lanes).view(UNITS[width])[:, 0], access)
    )


def _mov(d: Decoder) -> Run:
    is_vector, type = d.take("v2", "v4"), d.type()
    targets, sources = d.items(0), d.items(1)
    if len(targets) == len(sources) == 1 and not any(isinstance(operand, Vector) for operand in d.operands):
        return d.compute(lambda a: a, type, type)
    bits = 8 * DTYPES[type].itemsize
    target_type, source_type = (type if is_vector else f"b{bits // len(items)}" for items in (targets, sources))
    if target_type not in DTYPES or source_type not in DTYPES:
        raise d.unsupported()
    write, read = scatter(d, targets, target_type), gather(d, sources, source_type)
    return lambda lanes: write(lanes, read(lanes))


def _cvta(d: Decoder) -> Run:
    to_space, space, type = d.take("to"), state_space(d), d.need("u32", "u64")
    window = np.array([SHARED_WINDOW if space in SHARED_SPACES else 0]).astype(DTYPES[type])
    return d.compute((lambda a: a - window) if to_space else (lambda a: a + window), type, type)


def _isspacep(d: Decoder) -> Run:
    space = d.need("global", "local", *SHARED_SPACES)
    return d.compute(lambda address: spaces.is_in(address, space), "pred", "s64")


def _mapa(d: Decoder) -> Run:
    d.drop("shared::cluster")
    type = d.need("u32", "u64")
    write, address, rank = d.write(0, type), d.read(1, type), d.read(2, "u32")
    rank_bits = np.array([0xFF << RANK_SHIFT], DTYPES[type])

    def run(lanes: Lanes) -> None:
        lanes.require(lanes.spread(rank(lanes)) < lanes.batch.cluster_blocks, "the cluster has no block of that rank")
        write(lanes, address(lanes) & ~rank_bits | rank(lanes) << RANK_SHIFT)

    return run


def _getctarank(d: Decoder) -> Run:
    d.drop("shared::cluster")
    return d.compute(lambda address: address >> RANK_SHIFT & 0xFF, "u32", d.need("u32", "u64"))


def _hint(write_type: str = "") -> Callable[[Decoder], Run]:
    """Instructions that only advise the caches."""

    def build(d: Decoder) -> Run:
        d.modifiers.clear()
        write = d.write(0, write_type) if write_type else None
        return lambda lanes: write(lanes, np.zeros(1, np.uint64)) if write else None

    return build


TABLE: Table = {
    **dict.fromkeys(("ld", "ldu"), _ld),
    **dict.fromkeys(("prefetch", "prefetchu", "applypriority", "discard"), _hint()),
    "createpolicy": _hint("b64"),
    "mov": _mov,
    "cvta": _cvta,
    "isspacep": _isspacep,
    "mapa": _mapa,
    "getctarank": _getctarank,
}
