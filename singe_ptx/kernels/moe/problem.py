"""What a call of a ragged, grouped or mixture-of-experts product asks for."""

from dataclasses import dataclass
from typing import NamedTuple

from ..fp8.problem import Scaled
from ..plan import Pointer
from ..stored import Stored
from ..tiles.epilogue import Epilogue

MAX_SIZE = 2**31 - 1024  # of a row count, a length or a table: kernels count in 32 bits, and tiles overhang
_ROW_INDPTR = Pointer("row_indptr")


@dataclass(frozen=True)
class Ragged:
    """`count` segments from row_indptr, inside the first `positions` rows."""

    count: int
    positions: int
    max_rows: int
    indptr: Pointer = _ROW_INDPTR


@dataclass(frozen=True)
class Unsorted:
    """Each of the `positions` is a segment by itself, of the one of `count` experts that `ids` names.

    Only the kernels that decode a QuantizedWeight take these.
    """

    count: int
    positions: int
    ids: Stored


@dataclass(frozen=True)
class Sorted:
    """`count` experts share `positions` rows, as m_sizes says."""

    count: int
    positions: int
    size_bytes: int


@dataclass(frozen=True)
class Blocks:
    """`slots` in blocks, each of one of `count` experts. `positions` of them are expected to be live."""

    count: int
    positions: int
    slots: int
    block_size: int


@dataclass(frozen=True)
class Groups:
    """`count` products, whose sizes and offsets in the three buffers come from arrays."""

    count: int
    max_rows: int
    positions: int  # the rows of them all, at most


class Routing(NamedTuple):
    """From a position in a segment to its rows, as ptx/moe/parts/routing.ptx describes."""

    indices: Pointer | None = None
    index_limit: int = 2**31
    top_k: int = 0  # 0 where the position is the source row
    scatters: bool = False
    factors: str | None = None


IN_ORDER = Routing()


class Scales(NamedTuple):
    """Of the operands as they were given, before any copy."""

    lhs: Scaled
    rhs: Scaled


class Gating(NamedTuple):
    """As ptx/moe/parts/gating.ptx describes it."""

    act: str
    bias: Stored | None


class Layer(NamedTuple):
    """The matrices are [expert, row, column], and the other arrays have no leading axis but for the epilogue's.

    The layout of a QuantizedWeight has only its shape and its packing.
    """

    input: Stored
    gate_up: Stored
    down: Stored
    ids: Stored
    weights: Stored
    gating: Gating
    down_bias: Stored | None
    epilogue: Epilogue


class RoutedProduct(NamedTuple):
    """out[target] = factor * lhs[source] @ rhs[expert] for each position of each segment.

    Each array has the stored shape of all that index data may choose from it. Those of groups are one row each, and
    `columns` and `reduction` are then the largest that a group may have.
    """

    segments: Ragged | Unsorted | Sorted | Blocks | Groups
    columns: int
    reduction: int
    out: Stored
    lhs: Stored
    rhs: Stored
    routing: Routing = IN_ORDER
    scales: Scales | None = None
    gating: Gating | None = None  # then `columns` counts the results, and a matrix has twice as many

    @property
    def is_empty(self) -> bool:
        counts = self.segments.count, self.segments.positions, self.routing.index_limit
        return not (all(counts) and self.columns and self.out.layout.size)
