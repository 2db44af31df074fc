"""atom and red. Lanes that name one address take turns, the lowest first."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import numerics, spaces
from ..clocks import Access
from ..decoding import DTYPES, Decoder, Run, Table
from ..lanes import Lanes
from ..spaces import SHARED_SPACES
from .floating import TYPES, extreme_of, format_of, packed, widened
from .move import drop_cache_hints, fenced, gather, scatter, state_space

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def _turns(index: np.ndarray) -> Iterator[np.ndarray]:
    """Positions in `index`, in sets within which no value repeats."""
    order = np.argsort(index, kind="stable")
    turn = np.arange(len(index)) - np.searchsorted(index[order], index[order])
    yield from np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


def _float_addition(type: str, flush: bool) -> Callable[..., np.ndarray]:
    format = format_of(type)

    def add(old: np.ndarray, value: np.ndarray) -> np.ndarray:
        total = widened(old, type, flush) + widened(value, type, flush)
        return packed(
            numerics.rounded(numerics.Sum(numerics.flushed(total, format) if flush else total), format, "rn"), type
        )

    return add


def _float_extreme(type: str, function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def extreme(old: np.ndarray, value: np.ndarray) -> np.ndarray:
        chosen = numerics.Sum(function(widened(old, type), widened(value, type)))
        return packed(numerics.rounded(chosen, format_of(type), "rn"), type)

    return extreme


def operation_of(name: str, type: str, flush: bool = False) -> Callable[..., np.ndarray]:
    if type not in TYPES:
        return _OPERATIONS[name]
    return _float_addition(type, flush) if name == "add" else _float_extreme(type, extreme_of(name))


def _atomic(d: Decoder) -> Run:
    space, name, type, first = state_space(d), d.need(*_OPERATIONS), d.type(), int(d.opcode == "atom")
    d.drop("noftz", "v2", "v4", "v8")
    drop_cache_hints(d)
    operation, dtype = operation_of(name, type, type == "f32" and space not in SHARED_SPACES), DTYPES[type]
    address, count = d.address(first, space), len(d.items(first + 1))
    write = scatter(d, d.items(0), type) if first else None
    reads = [gather(d, d.items(first + i), type) for i in range(1, 3 if name == "cas" else 2)]

    def run(lanes: Lanes) -> None:
        operands, olds = [read(lanes) for read in reads], np.empty((lanes.count, count), dtype)
        for chosen, units, index in spaces.locate(lanes, space, address(lanes), count * dtype.itemsize, Access.UPDATE):
            memory, positions = units.view(dtype).reshape(-1, count), np.arange(lanes.count)[chosen]
            for turn in _turns(index):
                some = positions[turn]
                olds[some] = old = memory[index[turn]]
                new = operation(old.ravel(), *(operand[some].ravel() for operand in operands))
                memory[index[turn]] = new.reshape(-1, count)
        if write:
            write(lanes, olds)

    return fenced(d, run)


TABLE: Table = {"atom": _atomic, "red": _atomic}
