import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from singe_ptx.arguments.layout import Layout, merge_axes, share_elements

layouts = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3).map(
    lambda axes: Layout("f16", tuple(length for length, _ in axes), tuple(stride for _, stride in axes))
)


def offsets(shape, strides):
    return [sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in np.ndindex(shape)]


@given(layouts, layouts, st.integers(-20, 20))
def test_overlap_is_exact(one, other, distance):
    common = set(offsets(one.shape, one.strides)) & {distance + each for each in offsets(other.shape, other.strides)}
    assert share_elements(1000, one, 1000 + 2 * distance, other) == bool(common)


@given(layouts)
def test_repeats_and_span(layout):
    each = offsets(layout.shape, layout.strides)
    assert layout.repeats_elements() == (len(set(each)) < len(each))
    assert layout.span == max(each, default=-1) + 1


@given(layouts.filter(lambda layout: layout.size))
def test_merged_axes_walk_the_same_elements(layout):
    assert offsets(*zip(*merge_axes(layout.shape, layout.strides), strict=True)) == offsets(
        layout.shape, layout.strides
    )
