"""Calls and returns. Arguments and results are copied as rows of bytes, a row for each lane."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ....source.syntax import Function, Group, Name, Operand, Variable
from ..addresses import CODE_BASE, FUNCTION_BYTES, LOCAL_BASE
from ..batch import Batch, Register
from ..decoding import Decoder, Read, Run, Table, Write
from ..faults import Fault, Unsupported
from ..lanes import EXITED, Diverted, Lanes
from .move import gather, scatter
from .system_calls import SYSTEM_CALLS


@cache
def _call_site(depth: int) -> Register:
    return Register(np.dtype(np.int32))


def callers_of(batch: Batch, lane: int) -> Iterator[int]:
    """The calls that a lane is in, the innermost first."""
    for depth in range(batch.grid.linked.statements[batch.pc].frame.depth, 0, -1):
        if 0 <= (pc := int(batch.registers[_call_site(depth)][lane])) < len(batch.grid.linked.statements):
            yield pc


def _span(d: Decoder, operand: Operand, like: Variable) -> slice | None:
    """Where a .param variable lies in a lane's local memory."""
    symbol = d.symbol(operand) if isinstance(operand, Name) else None
    if not symbol or symbol.variable.space != "param" or symbol.space != "local":
        return None
    if symbol.variable.nbytes != like.nbytes:
        raise Fault(f"{symbol.variable.name} has {symbol.variable.nbytes} bytes, and {like.name} has {like.nbytes}")
    return slice(symbol.address - LOCAL_BASE, symbol.address - LOCAL_BASE + like.nbytes)


def _reader(d: Decoder, operand: Operand, like: Variable) -> Read:
    if span := _span(d, operand, like):
        return lambda lanes: lanes.batch.local[lanes.index, span].copy()
    read = gather(d, d.items(operand), like.type)
    return lambda lanes: read(lanes).view(np.uint8)


def _writer(d: Decoder, operand: Operand, like: Variable) -> Write:
    if span := _span(d, operand, like):
        return lambda lanes, rows: lanes.batch.local.__setitem__((lanes.index, span), rows)
    return scatter(d, d.items(operand), like.type)


def _copier(pairs: list[tuple[Write, Read]]) -> Callable[[Lanes], None]:
    def copy(lanes: Lanes) -> None:
        for write, read in pairs:
            write(lanes, read(lanes))

    return copy


def _entering(d: Decoder, function: Function, results: tuple[Operand, ...], arguments: tuple[Operand, ...]) -> Run:
    function = d.linked.loaded.aliases.get(function, function)
    if function.is_entry or (len(results), len(arguments)) != (len(function.results), len(function.parameters)):
        raise Fault(f"{function.name} is no function with {len(results)} results and {len(arguments)} arguments")
    given, wanted = (
        list(zip(arguments, function.parameters, strict=True)),
        list(zip(results, function.results, strict=True)),
    )
    reads, writes = [_reader(d, *each) for each in given], [_writer(d, *each) for each in wanted]
    if not function.body:
        return _system_call(function, reads, writes)
    frame = d.linked.frame(function, d.statement.frame.depth + 1)
    inner, site = Decoder(d.linked, frame.end), _call_site(frame.depth)
    own_writes = (_writer(inner, Name(each.at, each.name), each) for each in function.parameters)
    own_reads = (_reader(inner, Name(each.at, each.name), each) for each in function.results)
    pass_arguments = _copier(list(zip(own_writes, reads, strict=True)))
    frame.returns[d.pc] = _copier(list(zip(writes, own_reads, strict=True)))

    def run(lanes: Lanes) -> Diverted:
        pass_arguments(lanes)
        lanes.registers[site][lanes.index] = d.pc
        return [(frame.start, lanes)]

    return run


def _system_call(function: Function, reads: list[Read], writes: list[Write]) -> Run:
    if function.name not in SYSTEM_CALLS or SYSTEM_CALLS[function.name].__code__.co_argcount != 1 + len(reads):
        raise Unsupported(f"a call of {function.name}, which the module does not define")

    def run(lanes: Lanes) -> None:
        for i in range(lanes.count):
            lane = Lanes(lanes.batch, lanes.ids[i : i + 1])
            result = SYSTEM_CALLS[function.name](lane, *(int.from_bytes(read(lane), "little") for read in reads))
            for write, variable in zip(writes, function.results, strict=True):
                write(lane, np.array([[result]], np.int64).view(np.uint8)[:, : variable.nbytes])

    return run


def _each_value(lanes: Lanes, values: np.ndarray) -> Iterator[tuple[int, Lanes]]:
    for value in np.unique(values) if values.min() != values.max() else values[:1]:
        if some := lanes.where(values == value):
            yield int(value), some


def _call(d: Decoder) -> Run:
    d.drop("uni")
    at, target = next((i, operand) for i, operand in enumerate(d.operands) if isinstance(operand, Name))
    results, arguments = (
        part[0].items if part and isinstance(part[0], Group) else () for part in (d.operands[:at], d.operands[at + 1 :])
    )
    if isinstance(function := d.statement.scope.find(target.text), Function):
        return _entering(d, function, results, arguments)
    address, functions = d.read(target, "u64"), d.linked.loaded.module.functions
    entering = cache(lambda function: _entering(d, function, results, arguments))

    def run(lanes: Lanes) -> Diverted:
        diverted = []
        for value, some in _each_value(lanes, address(lanes)):
            number, rest = divmod(value - CODE_BASE, FUNCTION_BYTES)
            if rest or not 0 <= number < len(functions):
                raise Fault(f"a call of {value:#x}, which is no function's address", int(some.ids[0]))
            diverted += entering(functions[number])(some) or []
        return diverted

    return run


def _ret(d: Decoder) -> Run:
    d.drop("uni")
    frame = d.statement.frame
    if not frame.depth:
        return lambda lanes: [(EXITED, lanes)]

    def run(lanes: Lanes) -> Diverted:
        diverted = []
        for pc, some in _each_value(lanes, lanes.registers[_call_site(frame.depth)][lanes.index]):
            frame.returns[pc](some)
            diverted.append((pc + 1, some))
        return diverted

    return run


TABLE: Table = {"call": _call, "ret": _ret}
