"""The functions that a driver gives every module. Each serves one thread, and takes its arguments as integers."""

import re
import struct
import sys
from collections.abc import Callable
from itertools import count, takewhile
from typing import NoReturn

from .. import spaces
from ..addresses import GLOBAL_BASE
from ..faults import Fault
from ..lanes import Lanes

_MAX_WIDTH = 2**16
_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|[0-9]{0,9})(?:\.(\*|[0-9]{0,9}))?(hh|h|ll|l|z|j|t)?([diouxXcspfFeEgGaA%])")
_INTEGER_CODES = {b"hh": "b", b"h": "h", None: "i"}


def _string(lane: Lanes, address: int) -> bytes:
    if address >= GLOBAL_BASE and (buffer := lane.batch.grid.memory.near(address)) and address >= buffer.address:
        text, end, _ = buffer.data[address - buffer.address : buffer.nbytes].tobytes().partition(b"\0")
        if end:
            return text
    return b"".join(takewhile(b"\0".__ne__, (spaces.read_bytes(lane, "", at, 1) for at in count(address))))


def _vprintf(lane: Lanes, format: int, at: int) -> int:
    if not format:
        return -1
    taken = 0

    def take(code: str) -> int:
        nonlocal at, taken
        size = max(struct.calcsize(code), 4)
        at += -at % size + size
        taken += 1
        return struct.unpack_from(code, spaces.read_bytes(lane, "", at - size, size))[0]

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, kind = match.groups()
        if kind == b"%":
            return kind
        width, precision = (take("i") if each == b"*" else int(each or 0) for each in (width, precision))
        if max(abs(width), precision) > _MAX_WIDTH:
            raise Fault(f"printf is asked for a width past {_MAX_WIDTH:,}", int(lane.ids[0]))
        padded = b"%" + flags + (b"%d" % width if width else b"")
        exact = padded + (b".%d" % precision if match[3] is not None and precision >= 0 else b"")
        if kind == b"s":
            return (exact + kind) % (_string(lane, address) if (address := take("Q")) else b"(null)")
        if kind == b"p":
            return (padded + b"s") % (b"%#x" % address if (address := take("Q")) else b"(nil)")
        if kind in b"aA":
            text = re.sub(r"\.?0*p", "p", float(take("d")).hex()).encode()
            return (padded + b"s") % (text.upper() if kind == b"A" else text)
        if kind in b"fFeEgG":
            return (exact + kind) % take("d")
        code = "b" if kind == b"c" else _INTEGER_CODES.get(length, "q")
        return ((exact + kind) % take(code if kind in b"di" else code.upper())).replace(b"0o", b"0")

    sys.stdout.write(_CONVERSION.sub(convert, _string(lane, format)).decode(errors="replace"))
    return taken


def _assert_fail(lane: Lanes, message: int, file: int, line: int, function: int, character_size: int) -> NoReturn:
    condition, path, name = (_string(lane, each).decode(errors="replace") for each in (message, file, function))
    raise Fault(f"{path}:{line}: {name}: the assertion `{condition}` failed", int(lane.ids[0]))


def _malloc(lane: Lanes, nbytes: int) -> int:
    return lane.batch.grid.memory.allocate_on_heap(nbytes)


def _free(lane: Lanes, address: int) -> int:
    if address and not lane.batch.grid.memory.free_on_heap(address):
        raise Fault(f"{address:#x} is freed, and is not from malloc or was freed before", int(lane.ids[0]))
    return 0


SYSTEM_CALLS: dict[str, Callable[..., int]] = {
    "vprintf": _vprintf,
    "__assertfail": _assert_fail,
    "malloc": _malloc,
    "free": _free,
}
