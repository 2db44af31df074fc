"""Checks that the family's contracts share."""

from ...arguments.layout import Layout
from ..call import Call

MAX_COUNT = 2**30  # of tokens, or of bundles of heads, so that a kernel's indices have 31 bits


def shaped(call: Call, name: str, *shape: int | None) -> Layout:
    """An array with a contiguous last axis and this shape, in which None is any length."""
    layout = call.rows(name, len(shape))
    if any(wanted not in (None, length) for wanted, length in zip(shape, layout.shape, strict=True)):
        listed = ", ".join("any" if length is None else str(length) for length in shape)
        call.refuse(name, f"shape ({listed})", f"shape {call.given(name).shape}")
    return layout


def byte_strides(layout: Layout) -> list[int]:
    """Of all axes but the last. One of length 1 is never stepped along."""
    axes = zip(layout.shape[:-1], layout.strides[:-1], strict=True)
    return [stride * layout.itemsize * (length > 1) for length, stride in axes]
