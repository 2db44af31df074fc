"""Arguments that several of the convolution kernels take."""

from ..arithmetic import divisors
from ..plan import Argument, Pointer
from .problem import Convolution


def geometry(conv: Convolution, *fields: str) -> dict[str, Argument]:
    """Fields of both axes, as `stride_h`, `stride_w` and so on."""
    axes = {"h": conv.height, "w": conv.width}
    return {f"{field}_{side}": getattr(axis, field) for field in fields for side, axis in axes.items()}


def output(conv: Convolution) -> dict[str, Argument]:
    bias = Pointer("bias") if conv.has_bias else 0
    return {"out": Pointer("out"), "bias": bias, "out_batch_bytes": conv.out.batch_bytes}


def patches(conv: Convolution) -> dict[str, Argument]:
    """As ptx/conv/parts/patch.ptx reads them."""
    sizes = {"group_out": conv.group_out, "image_pixels": conv.output_pixels}
    return {**output(conv), **sizes, **divisors(by_image=conv.output_pixels)}


def images(conv: Convolution) -> dict[str, Argument]:
    return {
        "input": Pointer("input"),
        "input_batch_bytes": conv.input.batch_bytes,
        "input_group_bytes": conv.group_in * conv.input_pixels * conv.input.itemsize,
    }


def types(conv: Convolution) -> dict[str, str]:
    """The constants that every convolution takes."""
    return {"T": conv.dtype, "OUT": conv.out_dtype, "ACTIVATION": conv.activation}
