"""The constants and arguments that the files of ptx/quant have in common."""

from typing import Any

from ..plan import Argument, Pointer
from .problem import Linear, Weights


def format_constants(weights: Weights) -> dict[str, Any]:
    return {"FORMAT": weights.format, "STATISTICS": weights.statistics.dtype if weights.statistics else "none"}


def format_arguments(weights: Weights) -> dict[str, Argument]:
    if not weights.statistics:
        return {}
    levels = {"levels": Pointer("quant")} if weights.format == "nf4" else {}
    return {"statistics": weights.statistics.pointer, "batch_weights": weights.batch_weights, **levels}


def product_constants(linear: Linear) -> dict[str, Any]:
    return format_constants(linear.weights) | linear.epilogue.constants()


def product_arguments(linear: Linear) -> dict[str, Argument]:
    sizes = {"tokens": linear.tokens, "reduction": linear.reduction}
    return format_arguments(linear.weights) | linear.epilogue.arguments() | sizes
