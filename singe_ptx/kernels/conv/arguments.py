"""Constants and arguments that several of the convolution kernels take."""

from ..arithmetic import divisors
from ..plan import Argument
from ..tiles.epilogue import Epilogue
from .problem import Convolution


def geometry(conv: Convolution, *fields: str) -> dict[str, Argument]:
    """Fields of both axes, as `stride_h`, `stride_w` and so on."""
    axes = {"h": conv.height, "w": conv.width}
    return {f"{field}_{side}": getattr(axis, field) for field in fields for side, axis in axes.items()}


def epilogue_of(conv: Convolution, as_matrix: bool) -> Epilogue:
    residual = conv.residual and conv.residual.stored(as_matrix)
    return Epilogue(conv.out.stored(as_matrix), conv.activation, bias=conv.bias, residual=residual)


def image_groups(conv: Convolution) -> dict[str, Argument]:
    """The input, as an array with a slab for each image and a row for each group."""
    images, size = conv.input, conv.input.itemsize
    strides = {"input_slab_stride": images.image * size, "input_row_stride": conv.group_in * images.channel * size}
    return {"input": images.pointer, **strides}


class Output:
    """Where an implicit product puts its sums, as ptx/conv/parts/output.ptx has it."""

    def __init__(self, epilogue: Epilogue, channels_last: bool, run: int) -> None:
        self.epilogue, self.channels_last, self.run = epilogue, channels_last, run

    @classmethod
    def of(cls, conv: Convolution) -> "Output":
        if conv.channels_last:
            is_aligned = conv.out.has_aligned_pixels(4, conv.group_out * (conv.groups > 1))
        else:
            is_aligned = conv.out.has_aligned_planes(4, conv.output_pixels)
        return cls(epilogue_of(conv, conv.channels_last), conv.channels_last, 4 if is_aligned else 1)

    def constants(self) -> dict[str, object]:
        return self.epilogue.constants() | {"CHANNELS_LAST": int(self.channels_last)}

    def arguments(self, out_map: Argument | None = None) -> dict[str, Argument]:
        arguments = self.epilogue.arguments(out_map)
        return arguments if self.channels_last else arguments | divisors(by_image=self.epilogue.columns)
