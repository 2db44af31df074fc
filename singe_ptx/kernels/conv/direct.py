"""Plans for convolutions with few channels to a group, and for those that no other kernel takes."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant
from . import arguments
from .arguments import geometry
from .problem import SMALL, Convolution

_THREADS = 128
_COLUMNS = 4  # outputs to a thread along a row
_WINDOW_HEIGHTS, _WINDOW_WIDTHS, _WINDOW_STRIDES = (1, 3, 5, 7), (1, 2, 3, 4, 5, 7), (1, 2)
_WINDOW_ROWS = (7, 4, 1)
_ROW_COST = 4  # of loading a row of a window, in multiply-adds to an output
_SLIDING_TAPS, _SLIDING_ROWS = 49, 28  # the least filter, and height of a strip, for which sliding pays


def _plane_arguments(conv: Convolution) -> dict[str, Argument]:
    return {
        **arguments.output(conv),
        **arguments.images(conv),
        "weight": Pointer("weight"),
        "out_plane_bytes": conv.output_pixels * conv.out.itemsize,
        "filter_bytes": conv.reduction * conv.weight.itemsize,
    }


def _channel_loop(conv: Convolution) -> dict[str, Argument]:
    return {"group_in": conv.group_in, "input_plane_bytes": conv.input_pixels * conv.input.itemsize}


def _strip_step(conv: Convolution, variant: Variant, height: int, **more: Argument) -> Step:
    across, down = cdiv(conv.width.output, _COLUMNS), cdiv(conv.height.output, height)
    threads = conv.batch * conv.channels_out * down * across
    values = {
        **_plane_arguments(conv),
        **geometry(conv, "input", "output", "first"),
        "threads": threads,
        **divisors(threads_across=across, threads_down=down, channels_out=conv.channels_out, group_out=conv.group_out),
    }
    why = f"{conv.group_out} output channel(s) to a group; a thread makes {height} x {_COLUMNS} outputs"
    return Step(variant, cdiv(threads, _THREADS), _THREADS, values | more, why)


def _sliding_step(conv: Convolution, traits: Traits, height: int) -> Step:
    rows, columns = conv.height, conv.width
    skipped = min(max(0, -rows.first), rows.kernel - 1) if height == rows.output else 0
    variant = Variant.of(
        "conv/sliding.ptx",
        traits,
        T=conv.dtype,
        ACTIVATION=conv.activation,
        KERNEL_H=rows.kernel,
        KERNEL_W=columns.kernel,
        SHIFT=columns.first % 4,
    )
    return _strip_step(conv, variant, height, strip_h=height, skipped=skipped, first_h=rows.first + skipped)


def plan_window(conv: Convolution, traits: Traits) -> Plan | None:
    """None unless the taps are of a shape that is unrolled."""
    rows, columns = conv.height, conv.width
    stride = max(rows.stride, columns.stride)
    if not (
        rows.kernel in _WINDOW_HEIGHTS
        and columns.kernel in _WINDOW_WIDTHS
        and stride in _WINDOW_STRIDES
        and all(axis.dilation == 1 and (axis.stride == stride or axis.output == 1) for axis in (rows, columns))
        and conv.is_small
        and conv.output_count < 2**31 - _THREADS
    ):
        return None
    strips = conv.batch * conv.channels_out * cdiv(columns.output, _COLUMNS)
    enough_threads = 2 * _THREADS * traits.sm_count  # fewer take no less time
    vector = 4 if conv.input.is_aligned(4, columns.input) and conv.out.is_aligned(4, columns.output) else 1

    if conv.group_in == stride == 1 and vector == 4 and conv.taps >= _SLIDING_TAPS:
        down = min(cdiv(2 * enough_threads, strips), rows.output // _SLIDING_ROWS)
        if strips * down >= enough_threads:
            return Plan([_sliding_step(conv, traits, cdiv(rows.output, down))])

    def cost(height: int) -> int:
        threads = max(strips * cdiv(rows.output, height), enough_threads)
        return threads * (height * (conv.taps + 8) + ((height - 1) * stride + rows.kernel) * _ROW_COST + conv.taps)

    is_short_of_registers = stride == 2 or (conv.dtype == "f32" and conv.taps > 25)
    height = min(_WINDOW_ROWS[is_short_of_registers:], key=cost)
    variant = Variant.of(
        "conv/window.ptx",
        traits,
        **arguments.types(conv),
        KERNEL_H=rows.kernel,
        KERNEL_W=columns.kernel,
        STRIDE=stride,
        ROWS=height,
        VECTOR=vector,
        SHIFT=columns.first % vector,
    )
    return Plan([_strip_step(conv, variant, height, **_channel_loop(conv))])


def plan_direct(conv: Convolution, traits: Traits, why: str) -> Plan:
    across = cdiv(conv.width.output, _COLUMNS)
    threads = conv.batch * conv.channels_out * conv.height.output * across
    bits = 32 if conv.is_small and round_up(threads, _THREADS) < SMALL else 64
    values = {
        **_plane_arguments(conv),
        **geometry(conv, "input", "output", "kernel", "stride", "dilation", "first"),
        "threads": threads,
        "threads_across": across,
        **_channel_loop(conv),
        "channels_out": conv.channels_out,
        "group_out": conv.group_out,
    }
    variant = Variant.of("conv/direct.ptx", traits, **arguments.types(conv), BITS=bits)
    return Plan([Step(variant, cdiv(threads, _THREADS), _THREADS, values, why)])
