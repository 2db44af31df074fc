"""Cutting the output into pieces whose patches fit in shared memory, as ptx/conv/parts/pieces.ptx has them."""

from typing import NamedTuple

from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument
from .arguments import geometry
from .problem import Axis, Convolution

_ROW_PART = 32  # a part of a row is a multiple of so many pixels


def _covered(axis: Axis, outputs: int) -> int:
    """The inputs that so many outputs span."""
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


def _fitting(axis: Axis, inputs: int) -> int:
    """The outputs that span no more than so many inputs."""
    return (inputs - _covered(axis, 1)) // axis.stride + 1


class Pieces(NamedTuple):
    conv: Convolution
    height: int
    width: int

    @classmethod
    def within(cls, conv: Convolution, pixels: int, cells: int) -> "Pieces | None":
        """Whole rows, or part of one, with at most so many pixels, and so many cells in a patch."""
        rows, columns = conv.height, conv.width
        width = min(pixels, _fitting(columns, cells // _covered(rows, 1)))
        if width < columns.output:
            if width < _ROW_PART:
                return None
            parts = cdiv(columns.output, width - width % _ROW_PART)
            return cls(conv, 1, round_up(cdiv(columns.output, parts), _ROW_PART))
        height = min(pixels // columns.output, _fitting(rows, cells // _covered(columns, columns.output)))
        return cls(conv, cdiv(rows.output, cdiv(rows.output, height)), columns.output)

    @property
    def down(self) -> int:
        return cdiv(self.conv.height.output, self.height)

    @property
    def across(self) -> int:
        return cdiv(self.conv.width.output, self.width)

    @property
    def total(self) -> int:
        return self.conv.batch * self.down * self.across

    def arguments(self) -> dict[str, Argument]:
        patch_w = _covered(self.conv.width, self.width)
        return {
            **geometry(self.conv, "input", "output", "stride", "dilation", "first"),
            **divisors(by_patch_w=patch_w, by_piece_w=self.width, pieces_across=self.across, pieces_down=self.down),
            "piece_h": self.height,
            "piece_w": self.width,
            "patch_w": patch_w,
            "patch_cells": _covered(self.conv.height, self.height) * patch_w,
        }

    def __str__(self) -> str:
        return f"pieces of {self.height} x {self.width} pixels"
