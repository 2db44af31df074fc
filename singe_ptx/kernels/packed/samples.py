"""The packings that checkpoints lead to."""

from ..arithmetic import cdiv
from ..quant.formats import NF4_LEVELS
from .packing import PANEL, Packing


def sample_packings(*shape: int) -> list[Packing]:
    """Between them they have every format, and every kind of statistics."""
    panels = cdiv(shape[-1], PANEL)
    return [
        Packing("int4", shape, panels, "bf16"),
        Packing("int4", shape, panels, "f16", has_zeros=True, is_sorted=True),
        Packing("int4", shape, panels, "f32", (1, 32), has_zeros=True),
        Packing("table4", shape, panels, "f32", (1, 64), levels=NF4_LEVELS.tobytes()),
        Packing("e2m1", shape, panels, "e8m0", (1, 32)),
        Packing("e4m3", shape, panels, block=(1, 0)),
    ]
