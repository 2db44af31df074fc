"""The constants and arguments that the files of ptx/quant have in common."""

from typing import Any

from ..plan import Argument, Pointer
from ..stored import Stored
from .problem import Linear, Weights


def strided(name: str, array: Stored) -> dict[str, Argument]:
    """A single batch serves for all."""
    batch_bytes = array.batch_bytes if array.layout.shape[0] > 1 else 0
    return {name: array.pointer, f"{name}_batch_stride": batch_bytes, f"{name}_row_stride": array.row_bytes}


def format_constants(weights: Weights) -> dict[str, Any]:
    return {"FORMAT": weights.format, "STATISTICS": weights.statistics.dtype if weights.statistics else "none"}


def format_arguments(weights: Weights) -> dict[str, Argument]:
    if not weights.statistics:
        return {}
    levels = {"levels": Pointer("quant")} if weights.format == "nf4" else {}
    return {"statistics": weights.statistics.pointer, "batch_weights": weights.batch_weights, **levels}


def product_constants(linear: Linear) -> dict[str, Any]:
    addend = linear.addend.kind if linear.addend else "none"
    return format_constants(linear.weights) | {"OUTPUT": linear.output.dtype, "ACT": linear.act, "ADDEND": addend}


def product_arguments(linear: Linear) -> dict[str, Argument]:
    return {
        **format_arguments(linear.weights),
        **({"addend": linear.addend.pointer} if linear.addend else {}),
        **strided("output", linear.output),
        "rows": linear.rows,
        "tokens": linear.tokens,
        "reduction": linear.reduction,
    }
