"""Integer arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..batch import Register
from ..decoding import DTYPES, INTEGERS, Decoder, Run, Table, reader, unsigned, writer
from ..lanes import Lanes

_CARRY = Register(np.dtype(bool))


def _wider(type: str) -> str:
    return f"{type[0]}{2 * int(type[1:])}"


def _saturated(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -(2**31), 2**31 - 1)


def _high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 8 * a.itemsize).astype(a.dtype)
    x, y = a.view(np.uint64), b.view(np.uint64)
    x_low, x_high, y_low, y_high = x & 0xFFFF_FFFF, x >> 32, y & 0xFFFF_FFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + ((middle & 0xFFFF_FFFF) + x_low * y_high >> 32)
    return high.view(a.dtype) - b * (a < 0) - a * (b < 0)


def _product(d: Decoder, type: str) -> tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], str]:
    """How mul and mad multiply, and the type of their result."""
    part = d.need("lo", "hi", "wide")
    if "24" in d.opcode:
        shift = 16 if part == "hi" else 0
        return (lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(a.dtype)), type
    if part == "wide":
        if _wider(type) not in DTYPES:
            raise d.unsupported()
        return (lambda a, b: np.multiply(a, b, dtype=DTYPES[_wider(type)])), _wider(type)
    return (np.multiply if part == "lo" else _high_product), type


def _with_carry(d: Decoder, type: str, terms: Callable[..., tuple[np.ndarray, np.ndarray]], count: int) -> Run:
    """The forms that take or leave the carry flag. `terms` gives the two numbers to add or subtract."""
    subtracts, takes, leaves = d.opcode.startswith("sub"), d.opcode.endswith("c"), d.take("cc")
    write, reads = d.write(0, type), [d.read(i, type) for i in range(1, 1 + count)]
    read_carry, write_carry = reader(_CARRY, _CARRY.dtype), writer(_CARRY, _CARRY.dtype)

    def run(lanes: Lanes) -> None:
        a, b = (term.view(unsigned(term.dtype)) for term in terms(*[read(lanes) for read in reads]))
        # A GPU subtracts by adding the complement and 1, so there the flag means that nothing was borrowed.
        carry = read_carry(lanes) if takes else np.bool_(subtracts)
        result = a + (~b if subtracts else b) + carry
        if leaves:
            write_carry(lanes, (result < a) | ((result == a) & carry))
        write(lanes, result)  # last, since `a` may be a view of the same register

    return run


def _on_pairs(d: Decoder, function: Callable[..., np.ndarray], type: str) -> Run:
    half, floor = DTYPES[type[:3]], 0 if d.take("relu") else None

    def compute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = function(*(each.view(half).reshape(-1, 2) for each in (a, b)))
        return (result if floor is None else np.maximum(result, floor)).view(np.uint32)[:, 0]

    return d.compute(compute, "b32", "b32", "b32")


def _add(d: Decoder) -> Run:
    if pair := d.take("s16x2", "u16x2"):
        return _on_pairs(d, np.add, pair)
    type, function = d.need(*INTEGERS), np.subtract if d.opcode.startswith("sub") else np.add
    if d.opcode.endswith("c") or "cc" in d.modifiers:
        return _with_carry(d, type, lambda a, b: (a, b), 2)
    if d.take("sat"):
        return d.compute(lambda a, b: _saturated(function(a, b, dtype=np.int64)), type, type, type)
    return d.compute(function, type, type, type)


def _mul(d: Decoder) -> Run:
    type = d.need(*INTEGERS)
    product, result = _product(d, type)
    return d.compute(product, result, type, type)


def _mad(d: Decoder) -> Run:
    type = d.need(*INTEGERS)
    product, result = _product(d, type)
    if d.opcode == "madc" or "cc" in d.modifiers:
        return _with_carry(d, type, lambda a, b, c: (product(a, b), c), 3)
    if d.take("sat"):
        return d.compute(lambda a, b, c: _saturated(product(a, b) + c.astype(np.int64)), type, type, type, type)
    return d.compute(lambda a, b, c: product(a, b) + c, result, type, type, result)


# PTX leaves the results of a division by zero open. All ones is what GPUs give.
def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(b == 0, ~b, np.fmod(a, b))


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b if a.dtype.kind == "i" else a // b)


def _plain(function: Callable[..., Any], count: int) -> Callable[[Decoder], Run]:
    def build(d: Decoder) -> Run:
        if pair := d.take("s16x2", "u16x2"):
            return _on_pairs(d, function, pair)
        type = d.need(*INTEGERS)
        if count == 2 and d.take("relu"):
            return d.compute(lambda a, b: np.maximum(function(a, b), 0), type, type, type)
        return d.compute(function, type, *[type] * count)

    return build


def _dot(d: Decoder) -> Run:
    first_byte = 2 if d.opcode == "dp2a" and d.need("lo", "hi") == "hi" else 0
    a_type, b_type, count = d.need("u32", "s32"), d.need("u32", "s32"), int(d.opcode[2])

    def dot(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        left = a.view(f"{a.dtype.kind}{4 // count}").reshape(-1, count)
        right = b.view(f"{b.dtype.kind}1").reshape(-1, 4)[:, first_byte : first_byte + count]
        return np.multiply(left, right, dtype=np.int64).sum(1) + c

    return d.compute(dot, "u32", a_type, b_type, "u32")


TABLE: Table = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mul24"), _mul),
    **dict.fromkeys(("mad", "mad24", "madc"), _mad),
    **dict.fromkeys(("dp2a", "dp4a"), _dot),
    "div": _plain(_quotient, 2),
    "rem": _plain(_remainder, 2),
    "abs": _plain(np.abs, 1),
    "neg": _plain(np.negative, 1),
    "min": _plain(np.minimum, 2),
    "max": _plain(np.maximum, 2),
    "sad": _plain(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
}
