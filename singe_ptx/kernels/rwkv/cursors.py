"""Builds the arrays that tell the RWKV kernels which sequence each token belongs to."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from ...arguments import scalars
from ...errors import ArgumentError

_MAX_I32 = 2**31 - 1
_FIELDS = ("batch", "first", "length")
_PACKED_LIMITS = (255, 65535, 255)


def cursors(lengths: Iterable[int], *, pad_to: int | None = None) -> np.ndarray:
    """The wide form, i32 (tokens, 3): each token's (batch, first, length), for `lengths[b]` tokens in slot b.

    `pad_to` adds entries that the kernels skip, up to that many in all.
    """
    return _entries("cursors", lengths, pad_to, (_MAX_I32,) * 3)


def pack_cursors(lengths: Iterable[int], *, pad_to: int | None = None) -> np.ndarray:
    """As `cursors`, in the packed form, u32 (tokens,): batch + (first << 8) + (length << 24)."""
    batch, first, length = _entries("pack_cursors", lengths, pad_to, _PACKED_LIMITS).view(np.uint32).T
    return batch | first << 8 | length << 24


def _entries(function: str, lengths: Iterable[int], pad_to: int | None, limits: tuple[int, ...]) -> np.ndarray:
    def count(name: str, value: object, least: int = 0) -> int:
        try:
            return scalars.integer(value, least, _MAX_I32, "a count of tokens")
        except ArgumentError as error:
            raise ArgumentError(f"{function}: {name}: {error}") from None

    try:
        counts = [count(f"lengths[{slot}]", length) for slot, length in enumerate(lengths)]
    except TypeError:
        raise ArgumentError(f"{function}: lengths: expected a list of integers; got {scalars.shown(lengths)}") from None
    *firsts, total = accumulate(counts, initial=0)
    sequences = [(slot, firsts[slot], length) for slot, length in enumerate(counts) if length]
    for sequence in sequences:
        for field, value, limit in zip(_FIELDS, sequence, limits, strict=True):
            if value > limit:
                expected = f"each sequence's {field} to be at most {limit}"
                raise ArgumentError(f"{function}: lengths: expected {expected}; got {value} for slot {sequence[0]}")
    count("the sum of lengths", total)
    entries = np.zeros((total if pad_to is None else count("pad_to", pad_to, total), 3), np.int32)
    for slot, first, length in sequences:
        entries[first : first + length] = slot, first, length
    return entries
