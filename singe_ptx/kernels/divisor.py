"""Divisors for ptx/include/divide.ptx."""

import struct


def divisor(value: int) -> bytes:
    """For a value from 1 to 2**31: its negative, and the multiplier and shift that divide any number below 2**31."""
    shift = (value - 1).bit_length()
    return struct.pack("<iII4x", -value, -(-(2 ** (31 + shift)) // value), shift)
