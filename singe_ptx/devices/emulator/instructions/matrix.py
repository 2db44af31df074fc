"""A warp's matrix instructions: ldmatrix, stmatrix, movmatrix and mma.sync.

In every fragment, lane l belongs to row (for B, column) l // 4 and holds the (l % 4)th piece of it.
"""

import re

import numpy as np

from ...traits import WARP
from .. import numerics, spaces
from ..decoding import DTYPES, Decoder, Run, Table
from ..faults import Fault
from ..lanes import Lanes
from ..spaces import UNITS
from .mbarrier import shared_address
from .move import gather, scatter
from .warp import together

ELEMENT_TYPES = ("f16", "bf16", "tf32", "f64", "e4m3", "e5m2", "s8", "u8")


def shape_of(d: Decoder) -> tuple[int, int, int]:
    for modifier in d.modifiers:
        if match := re.fullmatch(r"m([0-9]+)n([0-9]+)k([0-9]+)", modifier):
            d.take(modifier)
            return int(match[1]), int(match[2]), int(match[3])
    raise d.unsupported()


def elements(bits: np.ndarray, type: str, dtype: type) -> np.ndarray:
    """The numbers packed along the last axis."""
    if type == "tf32":
        return (bits.view(np.uint32) & 0xFFFF_E000).view(np.float32).astype(dtype)
    return bits.view(DTYPES[type]).astype(dtype)


def fragment_rows(fragments: np.ndarray, registers: int, groups: int) -> np.ndarray:
    """(lanes, elements) as (warps, rows, k). Registers take `groups` groups of 8 rows in turn, then move along k."""
    each = fragments.reshape(-1, 8, 4, registers // groups, groups, fragments.shape[1] // registers)
    return each.transpose(0, 4, 1, 3, 2, 5).reshape(len(each), 8 * groups, -1)


def accumulator_fragments(matrices: np.ndarray) -> np.ndarray:
    """(warps, 8 or 16 rows, columns) as (elements, lanes)."""
    warps, rows, columns = matrices.shape
    return (
        matrices.reshape(warps, rows // 8, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * WARP)
    )


def _mma(d: Decoder) -> Run:
    (m, n, k), saturates = shape_of(d), d.take("satfinite")
    result, a_type, b_type, c_type = d.type(), d.need(*ELEMENT_TYPES), d.need(*ELEMENT_TYPES), d.type()
    if (d.need("row", "col"), d.need("row", "col")) != ("row", "col") or ((m, k) == (8, 4) and a_type == "f16"):
        raise d.unsupported()
    word = "b64" if a_type == "f64" else "b32"
    types = result, a_type, b_type, c_type
    for i, count in enumerate((m * n, m * k, n * k, m * n)):
        if len(d.items(i)) * WARP * DTYPES[word].itemsize != count * DTYPES[types[i]].itemsize:
            raise Fault("a fragment has the wrong number of registers")
    write, (a, b, c) = scatter(d, d.items(0), word), (gather(d, d.items(i), word) for i in (1, 2, 3))
    a_count, b_count = len(d.items(1)), len(d.items(2))

    def run(lanes: Lanes) -> None:
        left = fragment_rows(elements(a(lanes), a_type, np.float64), a_count, m // 8)
        right = fragment_rows(elements(b(lanes), b_type, np.float64), b_count, 1)
        total = accumulator_fragments(left @ right.transpose(0, 2, 1)).T + c(lanes).view(DTYPES[c_type])
        if result == "s32":
            write(
                lanes, (np.clip(total, -(2**31), 2**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)
            )
        else:
            write(lanes, numerics.rounded(numerics.Sum(total), numerics.FORMATS[result], "rn"))

    return together(d, run)


def _transposed(matrices: np.ndarray) -> np.ndarray:
    """Of 8 x 8 16-bit elements."""
    return np.ascontiguousarray(matrices.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1))


def _matrix_move(d: Decoder) -> Run:
    """Lane 8i + r gives the address of row r of matrix i."""
    is_load, count, transposes = d.opcode == "ldmatrix", int(d.need("x1", "x2", "x4")[1]), d.take("trans")
    d.need("m8n8")
    d.need("b16")
    address, items = shared_address(d, int(is_load), d.take("shared", "shared::cta")), d.items(int(not is_load))
    if len(items) != count:
        raise Fault("a fragment has the wrong number of registers")

    def addressing(lanes: Lanes) -> Lanes:
        return lanes if count == 4 else Lanes(lanes.batch, lanes.ids[lanes.ids & 31 < 8 * count])

    if is_load:
        write = scatter(d, items, "b32")

        def load(lanes: Lanes) -> None:
            rows = spaces.load(addressing(lanes), "shared", address(addressing(lanes)), 16)
            matrices = (_transposed(rows) if transposes else rows).view(np.uint32).reshape(-1, count, WARP)
            write(lanes, matrices.transpose(0, 2, 1))

        return together(d, load)
    read = gather(d, items, "b32")

    def store(lanes: Lanes) -> None:
        matrices = np.ascontiguousarray(read(lanes).reshape(-1, WARP, count).transpose(0, 2, 1))
        rows = (_transposed(matrices) if transposes else matrices).reshape(-1).view(UNITS[16])
        spaces.store(addressing(lanes), "shared", address(addressing(lanes)), rows)

    return together(d, store)


def _movmatrix(d: Decoder) -> Run:
    d.drop("m8n8", "trans", "b16")
    write, read = d.write(0, "b32"), d.read(1, "b32")
    return together(d, lambda lanes: write(lanes, _transposed(lanes.spread(read(lanes))).view(np.uint32).reshape(-1)))


TABLE: Table = {"mma": _mma, "ldmatrix": _matrix_move, "stmatrix": _matrix_move, "movmatrix": _movmatrix}
