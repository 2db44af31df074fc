"""Integer arithmetic that the planners share."""

import struct
from functools import lru_cache

from .varying import for_each_count

pack = for_each_count(struct.pack)


def cdiv(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return count + -count % size


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


def power_of_two_above(count: int) -> int:
    """The least that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_of_two_below(count: int) -> int:
    """The greatest that is not above `count`, or 1."""
    return 1 << max(count.bit_length() - 1, 0)


def reciprocal(value: int) -> tuple[int, int]:
    """For a value from 1 to 2**31: index * multiplier >> shift is index // value, for any index below 2**31."""
    shift = 31 + (value - 1).bit_length()
    return cdiv(1 << shift, value), shift


@for_each_count
@lru_cache(maxsize=1024)
def divisor(value: int) -> bytes:
    """The argument with which ptx/lib/divide.ptx divides by `value`."""
    multiplier, shift = reciprocal(value)
    return struct.pack("<iII4x", -value, multiplier, shift - 31)


def divisors(**values: int) -> dict[str, bytes]:
    return {name: divisor(value) for name, value in values.items()}
