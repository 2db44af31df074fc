import numpy as np
import pytest

import singe_ptx as sp


def test_both_forms_bit_for_bit():
    wide = np.array([[0, 0, 2], [0, 0, 2], [2, 2, 1]], np.int32)
    np.testing.assert_array_equal(sp.cursors([2, 0, 1]), wide, strict=True)
    packed = np.array([0x02000000, 0x02000000, 0x01000202], np.uint32)
    np.testing.assert_array_equal(sp.pack_cursors(np.array([2, 0, 1])), packed, strict=True)


def test_padding_is_zeros():
    assert sp.cursors([0, 1], pad_to=3).tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert sp.pack_cursors([0, 1], pad_to=2).tolist() == [0x01000001, 0]
    assert sp.cursors([]).shape == (0, 3)
    assert sp.pack_cursors([0]).shape == (0,)


def test_the_largest_fields_that_can_be_packed():
    assert sp.pack_cursors([255] * 256)[-1] == 0xFF000000 | 255 * 255 << 8 | 0xFF


@pytest.mark.parametrize(("lengths", "field"), [([256], "length"), ([0] * 256 + [1], "batch")])
def test_packing_never_wraps(lengths, field):
    with pytest.raises(ValueError, match=field):
        sp.pack_cursors(lengths)
    assert len(sp.cursors(lengths)) == sum(lengths)


@pytest.mark.parametrize("function", [sp.cursors, sp.pack_cursors])
@pytest.mark.parametrize(
    ("lengths", "pad_to"),
    [([1, -1], None), ([1.5], None), (3, None), ([2**31], None), ([2**30] * 2, None), ([3], 2), ([3], 4.0)],
)
def test_bad_input_is_refused(function, lengths, pad_to):
    with pytest.raises(sp.ArgumentError, match=function.__name__):
        function(lengths, pad_to=pad_to)
