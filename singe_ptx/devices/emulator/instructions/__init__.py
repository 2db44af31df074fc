"""Instructions, in a table for each group. An entry takes a `Decoder` and returns what runs the instruction."""

from ..decoding import Decoder, Run
from ..faults import Unsupported
from . import (
    atomic,
    barrier,
    bits,
    calls,
    compare,
    control,
    convert,
    copy,
    floating,
    integer,
    matrix,
    mbarrier,
    move,
    tensormap,
    video,
    warp,
    wgmma,
    wmma,
)

_GROUPS = (
    *(atomic, barrier, bits, calls, compare, control, convert, copy, integer),
    *(matrix, mbarrier, move, tensormap, video, warp, wgmma, wmma),
)
TABLE = {opcode: build for group in _GROUPS for opcode, build in group.TABLE.items()}


def decode(decoder: Decoder) -> Run:
    is_float = any(modifier in floating.TYPES for modifier in decoder.modifiers)
    build = (floating.TABLE.get(decoder.opcode) if is_float else None) or TABLE.get(decoder.opcode)
    if not build:
        raise decoder.unsupported()
    run = build(decoder)
    if decoder.modifiers:
        raise Unsupported(f".{decoder.modifiers[0]} on {decoder.opcode}")
    return wgmma.guarding_accumulators(decoder, run)
