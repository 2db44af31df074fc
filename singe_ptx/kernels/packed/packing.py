"""How a QuantizedWeight lies in its bytes. This is private, and may change with any release.

Rows are padded to whole panels of 128 columns. Four-bit weights lie [expert][panel][strip], where a strip has the codes
and the statistics of 8 rows, as ptx/lib/formats/strips.ptx describes. If their columns were sorted, a table of each
one's place in the checkpoint follows. fp8 codes lie [expert][row][column], and their f32 scales follow.
"""

from typing import Any, NamedTuple

from ...arguments.layout import Layout
from ..arithmetic import cdiv
from ..plan import Argument, Pointer
from ..stored import Stored
from ..tiles.epilogue import array_arguments

PANEL = 128
CHUNK = 32  # the fewest columns that share their statistics
MAX_LENGTH = 2**24  # of an axis, so that a panel's bytes count in 32 bits
MAX_ROWS = 2**31 - 1  # of all experts together
_SCALE_BYTES = {"e8m0": 1, "f16": 2, "bf16": 2, "f32": 4}


class Packing(NamedTuple):
    format: str  # a file of ptx/lib/formats/
    shape: tuple[int, ...]  # (N, K) or (E, N, K)
    panels: int
    scales: str = "f32"  # their type
    block: tuple[int, int] = (1, PANEL)  # the rows and the columns that share a scale; 0 columns is a whole row
    has_zeros: bool = False
    is_sorted: bool = False
    levels: bytes = b""  # 16 of f32, for a table

    @property
    def experts(self) -> int:
        return self.shape[0] if len(self.shape) > 2 else 1

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def width(self) -> int:
        return PANEL * self.panels

    @property
    def reduction(self) -> int:
        """The columns that a product reads of its input, once that is in their order."""
        return self.width if self.is_sorted else self.shape[-1]

    @property
    def is_fp8(self) -> bool:
        return self.format == "e4m3"

    @property
    def blocks(self) -> int:
        """In a panel of a row."""
        return PANEL // (self.block[1] or PANEL)

    @property
    def strip_bytes(self) -> int:
        """Of one panel of 8 rows."""
        return 8 * PANEL if self.is_fp8 else 512 + 8 * self.blocks * _SCALE_BYTES[self.scales] + 16 * self.has_zeros

    @property
    def panel_bytes(self) -> int:
        return PANEL * self.rows if self.is_fp8 else cdiv(self.rows, 8) * self.strip_bytes

    @property
    def tail_offset(self) -> int:
        """Of what follows the codes."""
        return self.experts * self.panels * self.panel_bytes

    @property
    def scale_shape(self) -> tuple[int, int, int]:
        """Of fp8 weights."""
        return self.experts, cdiv(self.rows, self.block[0]), self.panels if self.block[1] else 1

    @property
    def nbytes(self) -> int:
        experts, down, across = self.scale_shape
        return self.tail_offset + 4 * (experts * down * across if self.is_fp8 else self.width * self.is_sorted)

    def layout(self) -> Layout:
        return Layout("u8", (self.nbytes,), (1,), packing=self)

    def constants(self) -> dict[str, Any]:
        sizes = {"ZEROS": int(self.has_zeros), "BLOCKS": self.blocks, "STRIP": self.strip_bytes}
        return {"FORMAT": self.format, "SCALES": self.scales, **sizes}


class Packed(NamedTuple):
    """The QuantizedWeight that is the array parameter `name`."""

    name: str
    packing: Packing

    def codes(self) -> Stored:
        """Of fp8 weights, as [expert, row, column]. The padding is zeros."""
        packing = self.packing
        shape, strides = (packing.experts, *packing.shape[-2:]), (packing.rows * packing.width, packing.width, 1)
        return Stored(self.name, Layout("f8e4m3", shape, strides))

    def scales(self) -> Stored:
        """Of fp8 weights."""
        return Stored(self.name, Layout.compact("f32", *self.packing.scale_shape), offset=self.packing.tail_offset)

    def columns(self) -> Pointer | int:
        return Pointer(self.name, self.packing.tail_offset) if self.packing.is_sorted else 0

    def strip_arguments(self, array: str) -> dict[str, Argument]:
        """For strip_parameters in ptx/lib/formats/strips.ptx."""
        panel_bytes = self.packing.panel_bytes
        strides = {f"{array}_expert_stride": self.packing.panels * panel_bytes, f"{array}_panel_stride": panel_bytes}
        return {array: Pointer(self.name), **strides}

    def arguments(self) -> dict[str, Argument]:
        """For the kernels that decode it."""
        packing = self.packing
        if not packing.is_fp8:
            return self.strip_arguments("matrix") | ({"levels": packing.levels} if packing.levels else {})
        steps = {"scales_panel_stride": 4 * bool(packing.block[1]), "scale_shift": packing.block[0].bit_length() - 1}
        return array_arguments("matrix", self.codes()) | array_arguments("scales", self.scales()) | steps
