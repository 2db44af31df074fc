"""Quantised checkpoints, as they are stored. A `QuantizedWeight` is a weight for `linear` and `moe_layer`."""

from .checkpoints import from_checkpoint
from .joining import concat, stack
from .rounding import quantize
from .weight import QuantizedWeight

__all__ = ["QuantizedWeight", "concat", "from_checkpoint", "quantize", "stack"]
