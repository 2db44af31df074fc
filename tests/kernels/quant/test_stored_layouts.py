"""Users keep quantised weights, so these bytes must decode to these values in every release. Never edit them."""

import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_same_bits, assert_within, poisoned, run

LEVELS = "000080bf b13932bf 306b06bf a032cabe 4da291be 3f353dbe 7178babd 00000000"
LEVELS += "fffaa23d e3ca243e dd047c3e 3a03ad3e b8a4e13e ab07103f b313393f 0000803f"

# Three rows of 64. Rows 0 and 1 are one block, from -2 to 61.75 in steps of 0.25; row 2 is a short one, from 1 to 511.
INT8_CODES = "00 01 80 ff" * 16 + "08 09 7f fe" * 16 + "ff 00 02 64" * 16
INT8_MINMAX = "00c0 b853 003c fc5f"
INT8_VALUES = [[-2, -1.75, 30, 61.75] * 16, [0, 0.25, 29.75, 61.5] * 16, [511, 1, 5, 201] * 16]

# Two rows of 64, scaled by 2 and by 0.5. The low four bits of a byte come first.
NF4_CODES = "70 9f" * 16 + "f1 c7" * 16
NF4_ABSMAX = "0040 0038"
NF4_VALUES = [[-2, 0, 2, 0.3218604028224945] * 16, [-0.34809640049934387, 0.5, 0, 0.22035491466522217] * 16]


def array(text, dtype):
    return np.frombuffer(bytes.fromhex(text), dtype).copy()


STORED = {
    "int8": ([array(INT8_CODES, "u1").reshape(3, 64), array(INT8_MINMAX, "<f2")], INT8_VALUES),
    "nf4": ([array(NF4_CODES, "u1").reshape(2, 32), array(LEVELS, "<f4"), array(NF4_ABSMAX, "<f2")], NF4_VALUES),
}


def test_the_standard_levels():
    assert_same_bits(sp.NF4_LEVELS, array(LEVELS, "<f4"))


@pytest.mark.parametrize("format", STORED)
@pytest.mark.parametrize(("kind", "error"), [("vec", 1e-6), ("mat", 2**-9)])
def test_stored_bytes_decode(device, format, kind, error):
    arrays, values = STORED[format]
    columns = poisoned((64, len(values)), np.float32)
    run(device, f"matmul_{kind}_{format}", *arrays, np.eye(64, dtype=np.float16), columns)
    assert_within(columns.T, values, error * np.abs(values) + 1e-6)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("format", STORED)
def test_the_quantisers_write_these_bytes(device, format):
    (codes, *levels, statistics), values = STORED[format]
    results = poisoned(statistics.shape, np.float16), poisoned(codes.shape, np.uint8)
    run(device, f"quantize_mat_{format}", np.array(values, np.float16), *levels, *results)
    assert_same_bits(results[0], statistics)
    assert_same_bits(results[1], codes)
