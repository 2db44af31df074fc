"""wmma. PTX leaves open which thread holds which element; here fragments are tiled with those of mma.sync."""

from functools import cache

import numpy as np

from ...traits import WARP
from .. import numerics, spaces
from ..decoding import DTYPES, Decoder, Run, Table
from ..faults import Fault
from ..lanes import Lanes
from ..spaces import UNITS
from .matrix import ELEMENT_TYPES, elements, shape_of
from .move import gather, scatter, state_space
from .warp import together


@cache
def _places(matrix: str, shape: tuple[int, int, int], type: str, registers: int) -> tuple[np.ndarray, np.ndarray]:
    """For each lane and each of its elements, the row and the column. B counts as stored [n, k]."""
    m, n, k = shape
    rows, columns = {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))
    per_register = max(1, 4 // DTYPES[type].itemsize)
    run = per_register if matrix in "ab" else 2
    corners = [(row, column) for column in range(0, columns, 4 * run) for row in range(0, rows, 8)]
    own = [(row, column + i) for row, column in (sorted(corners) if matrix == "b" else corners) for i in range(run)]
    if registers * per_register % len(own):
        raise Fault("a fragment has the wrong number of registers")
    row, column = np.resize(own, (registers * per_register, 2)).T  # f16 operands are held more than once
    lanes = np.arange(WARP)[:, None]
    return row + lanes // 4, column + lanes % 4 * run


def _word(type: str) -> str:
    return "b64" if type == "f64" else "b32"


def _move(d: Decoder, is_load: bool) -> Run:
    matrix, shape, by_rows = d.need("a", "b", "c", "d"), shape_of(d), d.need("row", "col") == "row"
    space, type, items = state_space(d), d.need(*ELEMENT_TYPES, "f32", "s32"), d.items(int(not is_load))
    outer, inner = _places(matrix, shape, type, len(items))
    if by_rows == (matrix == "b"):
        outer, inner = inner, outer
    address, size = d.address(int(is_load), space), DTYPES[type].itemsize
    stride = d.read(2, "u32") if len(d.operands) > 2 else lambda lanes: inner.max(keepdims=True)[0] + 1

    def addresses(lanes: Lanes) -> np.ndarray:
        lane = lanes.ids & 31
        return address(lanes) + (outer[lane].T * stride(lanes) + inner[lane].T) * size

    if is_load:
        write = scatter(d, items, _word(type))
        return together(
            d, lambda lanes: write(lanes, np.stack([spaces.load(lanes, space, at, size) for at in addresses(lanes)], 1))
        )
    read = gather(d, items, _word(type))

    def store(lanes: Lanes) -> None:
        for at, values in zip(addresses(lanes), read(lanes).view(UNITS[size]).T, strict=True):
            spaces.store(lanes, space, at, values)

    return together(d, store)


def _multiply(d: Decoder) -> Run:
    shape, saturates, mode = shape_of(d), d.take("satfinite"), d.take("rn")
    d.drop("row", "col", mode)
    types = [d.type() for _ in range(sum(modifier in DTYPES for modifier in d.modifiers))]
    result, *operands = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    if saturates and result != "s32":
        raise d.unsupported()
    write, (rows, columns) = scatter(d, d.items(0), _word(result)), _places("d", shape, result, len(d.items(0)))
    reads = [
        (gather(d, d.items(i), _word(type)), type, _places(matrix, shape, type, len(d.items(i))))
        for i, (matrix, type) in enumerate(zip("abc", operands, strict=True), 1)
    ]

    def run(lanes: Lanes) -> None:
        matrices = []
        for read, type, (row, column) in reads:
            matrices.append(matrix := np.empty((lanes.count // WARP, row.max() + 1, column.max() + 1)))
            matrix[:, row, column] = elements(read(lanes), type, np.float64).reshape(len(matrix), WARP, -1)
        a, b, c = matrices
        total = (a @ b.transpose(0, 2, 1) + c)[:, rows, columns].reshape(lanes.count, -1)
        if result == "s32":
            write(
                lanes, (np.clip(total, -(2**31), 2**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)
            )
        else:
            write(lanes, numerics.rounded(numerics.Sum(total), numerics.FORMATS[result], "rn"))

    return together(d, run)


def _wmma(d: Decoder) -> Run:
    operation = d.need("load", "store", "mma")
    return _multiply(d) if operation == "mma" else _move(d, operation == "load")


TABLE: Table = {"wmma": _wmma}
