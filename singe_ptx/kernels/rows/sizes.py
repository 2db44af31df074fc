"""Arithmetic that the planners share."""

WARP = 32


def power_of_two_above(count: int) -> int:
    """The least that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()


def power_of_two_below(count: int) -> int:
    """The greatest that is not above `count`, or 1."""
    return 1 << max(count.bit_length() - 1, 0)


def clamp(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
