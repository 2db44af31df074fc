"""Views of a layout. NumPy works them out, on a stand-in array whose memory is never read."""

import operator
from typing import Any

import numpy as np

from ..errors import ArgumentError
from .layout import ALIGNMENT, Layout, view


class IndexOutOfRange(ArgumentError, IndexError):
    """Also an IndexError, which is what ends a `for` loop over an array."""


def sliced(layout: Layout, index: Any) -> tuple[int, Layout]:
    """The view's first element, and its layout."""
    items = index if isinstance(index, tuple) else (index,)
    for item in items:
        is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (is_integer or item is None or item is Ellipsis or isinstance(item, slice)):
            raise ArgumentError(f"index: expected integers, slices, ... or None; got {type(item).__name__}")
    try:
        if any(isinstance(item, slice) and item.step is not None and item.step <= 0 for item in items):
            raise TypeError("the step of a slice must be positive")
        # With an ellipsis NumPy returns a view even of one element, where it would otherwise read it.
        result = view(ALIGNMENT, layout)[items if Ellipsis in items else (*items, ...)]
    except (IndexError, OverflowError) as error:
        raise IndexOutOfRange(f"index: {error}") from None
    except TypeError as error:
        raise ArgumentError(f"index: {error}") from None
    return (result.ctypes.data - ALIGNMENT) // layout.itemsize, _layout_of(result, layout)


def transposed(layout: Layout, axes: tuple[Any, ...]) -> Layout:
    try:
        return _layout_of(view(ALIGNMENT, layout).transpose(*axes), layout)
    except (TypeError, ValueError):
        raise ArgumentError(f"transpose: axes: expected a permutation of {layout.rank} axes; got {axes}") from None


def reshaped(layout: Layout, shape: tuple[Any, ...]) -> Layout:
    try:
        return _layout_of(np.reshape(view(ALIGNMENT, layout), tuple(map(operator.index, shape)), copy=False), layout)
    except (TypeError, ValueError):
        expected = f"a shape that can view {layout.shape} with strides {layout.strides}, since it never copies"
        raise ArgumentError(f"reshape: shape: expected {expected}; got {shape}") from None


def _layout_of(array: np.ndarray, original: Layout) -> Layout:
    return Layout(original.dtype, array.shape, tuple(stride // original.itemsize for stride in array.strides))
