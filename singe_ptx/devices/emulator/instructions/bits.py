"""Logic, shifts and bit fields."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..decoding import DTYPES, INTEGERS, Decoder, Run, Table, unsigned

# For each value of prmt's lowest two selector bits, the selector that a mode stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _width(values: np.ndarray) -> int:
    return 8 * values.itemsize


def _shifted(shift: Callable[..., np.ndarray], values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """NumPy, like PTX, shifts everything out when the count is the width or more."""
    return shift(values, np.minimum(counts, _width(values)).astype(values.dtype))


def _low_mask(dtype: np.dtype, counts: np.ndarray) -> np.ndarray:
    return ~_shifted(np.left_shift, ~np.zeros(1, dtype), counts)


def _bit_length(values: np.ndarray) -> np.ndarray:
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | values >> shift
    return np.bitwise_count(values).astype(np.int32)


def _reversed(values: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(values.byteswap().view(np.uint8), bitorder="big")
    return np.packbits(bits, bitorder="little").view(values.dtype)


def _extract(a: np.ndarray, position: np.ndarray, length: np.ndarray) -> np.ndarray:
    position, length = position & 0xFF, length & 0xFF
    field = _shifted(np.right_shift, a, position)
    if a.dtype.kind == "u":
        return field & _low_mask(a.dtype, length)
    spare = _width(a) - np.minimum(length, _width(a))
    return _shifted(np.right_shift, _shifted(np.left_shift, field, spare), spare)


def _insert(field: np.ndarray, into: np.ndarray, position: np.ndarray, length: np.ndarray) -> np.ndarray:
    mask = _shifted(np.left_shift, _low_mask(into.dtype, length & 0xFF), position & 0xFF)
    return into & ~mask | _shifted(np.left_shift, field, position & 0xFF) & mask


def _form(function: Callable[..., Any], result: str, *types: str) -> Callable[[Decoder], Run]:
    """ "T" stands for the instruction's type."""

    def build(d: Decoder) -> Run:
        own = d.need("pred", *INTEGERS)
        return d.compute(function, *(own if type == "T" else type for type in (result, *types)))

    return build


def _bfind(d: Decoder) -> Run:
    type, from_top = d.need(*INTEGERS), d.take("shiftamt")

    def find(a: np.ndarray) -> np.ndarray:
        length = _bit_length(np.where(a < 0, ~a, a).view(unsigned(DTYPES[type])))
        return np.where(length == 0, -1, _width(a) - length if from_top else length - 1)

    return d.compute(find, "u32", type)


def _lop3(d: Decoder) -> Run:
    d.need("b32")
    terms = [term for term in range(8) if d.integer(4) >> term & 1]

    def combine(a: np.ndarray, b: np.ndarray, c: np.ndarray, _: np.ndarray) -> np.ndarray:
        result = np.zeros(1, np.uint32)
        for term in terms:
            result = result | (a if term & 4 else ~a) & (b if term & 2 else ~b) & (c if term & 1 else ~c)
        return result

    return d.compute(combine, *["b32"] * 5)


def _counts(d: Decoder) -> Callable[[np.ndarray], np.ndarray]:
    return (
        (lambda counts: counts & 31) if d.need("wrap", "clamp") == "wrap" else (lambda counts: np.minimum(counts, 32))
    )


def _shf(d: Decoder) -> Run:
    is_left, limited, type = d.need("l", "r") == "l", _counts(d), d.need("b32")

    def funnel(low: np.ndarray, high: np.ndarray, counts: np.ndarray) -> np.ndarray:
        both = high.astype(np.uint64) << 32 | low
        return both << limited(counts) >> 32 if is_left else both >> limited(counts)

    return d.compute(funnel, *[type] * 4)


def _szext(d: Decoder) -> Run:
    limited, type = _counts(d), d.need("u32", "s32")
    return d.compute(lambda a, length: _extract(a, np.zeros(1, np.uint32), limited(length)), type, type, "u32")


def _bmsk(d: Decoder) -> Run:
    limited, type = _counts(d), d.need("b32")
    return d.compute(lambda first, length: _low_mask(first.dtype, limited(length)) << limited(first), type, type, type)


def _prmt(d: Decoder) -> Run:
    type, mode = d.need("b32"), d.take(*_PERMUTATIONS)

    def permute(a: np.ndarray, b: np.ndarray, selectors: np.ndarray) -> np.ndarray:
        if mode:
            selectors = np.array(_PERMUTATIONS[mode], np.uint32)[selectors & 3]
        nibbles = selectors[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
        chosen = ((b.astype(np.uint64) << 32 | a)[:, None] >> 8 * (nibbles & 7)).astype(np.int8)
        return np.where(nibbles & 8, chosen >> 7, chosen).view(np.uint32)[:, 0]

    return d.compute(permute, *[type] * 4)


def _nth_set_bit(mask: np.ndarray, base: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """fns counts from bit `base`: upwards if `offset` is positive, and else downwards."""
    offset, steps = offset.view(np.int32)[:, None], np.arange(32)
    positions = base[:, None].astype(np.int64) + np.sign(offset) * steps
    is_set = (mask[:, None] >> positions.clip(0, 32) & 1 == 1) & (positions >= 0)
    found = is_set & (is_set.cumsum(1) == np.maximum(abs(offset.astype(np.int64)), 1))
    return np.where(found, positions, -1).max(1)


TABLE: Table = {
    "and": _form(np.bitwise_and, "T", "T", "T"),
    "or": _form(np.bitwise_or, "T", "T", "T"),
    "xor": _form(np.bitwise_xor, "T", "T", "T"),
    "not": _form(np.invert, "T", "T"),
    "cnot": _form(lambda a: a == 0, "T", "T"),
    "shl": _form(lambda a, counts: _shifted(np.left_shift, a, counts), "T", "T", "u32"),
    "shr": _form(lambda a, counts: _shifted(np.right_shift, a, counts), "T", "T", "u32"),
    "popc": _form(np.bitwise_count, "u32", "T"),
    "clz": _form(lambda a: _width(a) - _bit_length(a), "u32", "T"),
    "brev": _form(_reversed, "T", "T"),
    "bfe": _form(_extract, "T", "T", "u32", "u32"),
    "bfi": _form(_insert, "T", "T", "T", "u32", "u32"),
    "fns": _form(_nth_set_bit, "T", "T", "T", "T"),
    "bfind": _bfind,
    "bmsk": _bmsk,
    "lop3": _lop3,
    "prmt": _prmt,
    "shf": _shf,
    "szext": _szext,
}
