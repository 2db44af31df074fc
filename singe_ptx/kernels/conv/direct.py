"""Plans for planar convolutions with few channels to a group, and for those that no other kernel takes."""

from typing import Any

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Step, Variant
from .arguments import epilogue_of, geometry, image_groups
from .images import rearranged
from .problem import SMALL, Convolution

_THREADS = 128
_COLUMNS = 4  # outputs to a thread along a row
_WINDOW_HEIGHTS, _WINDOW_WIDTHS = (1, 3, 5, 7), (1, 2, 3, 4, 5, 7)
_WINDOW_ROWS = (7, 4, 1)
_ROW_COST = 4  # of loading a row of a window, in multiply-adds to an output
_SLIDING_TAPS, _SLIDING_ROWS = 49, 28  # the least filter, and height of a strip, for which sliding pays


def _step(file: str, conv: Convolution, traits: Traits, arguments: dict[str, Any], why: str, **constants: int) -> Step:
    """These kernels see the output as planes. They always take a bias, which may be null."""
    epilogue = epilogue_of(conv, False)
    types = epilogue.constants() | {"T": conv.dtype, "BIAS": (conv.bias or conv.input).dtype}
    arrays = {"bias": 0, **epilogue.arguments(), **image_groups(conv), "weight": conv.weight.pointer}
    variant = Variant.of(file, traits, **types, **constants)
    grid = cdiv(arguments["threads"], variant.exports["THREADS"])
    return Step.of(variant, grid, arrays | arguments | {"columns": conv.channels_out}, why)


def _channel_loop(conv: Convolution) -> dict[str, Argument]:
    return {"group_in": conv.group_in, "input_plane_bytes": conv.input.channel * conv.input.itemsize}


def _strips(conv: Convolution, height: int) -> dict[str, Argument]:
    across, down = cdiv(conv.width.output, _COLUMNS), cdiv(conv.height.output, height)
    return {
        **geometry(conv, "input", "output", "first"),
        **divisors(threads_across=across, threads_down=down, channels_out=conv.channels_out, group_out=conv.group_out),
        "filter_bytes": conv.weight.image * conv.weight.itemsize,
        "threads": conv.batch * conv.channels_out * down * across,
    }


def plan_window(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    rows, columns, stride = conv.height, conv.width, conv.unrolled_stride
    is_unrolled = stride and rows.kernel in _WINDOW_HEIGHTS and columns.kernel in _WINDOW_WIDTHS
    if not (is_unrolled and conv.out.is_planar and conv.is_small and conv.output_count < 2**31 - _THREADS):
        return False
    images, filters = (
        each if each.is_planar else rearranged(plan, each, False, traits) for each in (conv.input, conv.weight)
    )
    conv = conv._replace(input=images, weight=filters)
    strips = conv.batch * conv.channels_out * cdiv(columns.output, _COLUMNS)
    enough_threads = 2 * _THREADS * traits.sm_count  # fewer take no less time
    is_aligned = conv.input.has_aligned_planes(4, columns.input) and conv.out.has_aligned_planes(4, columns.output)
    vector = 4 if is_aligned else 1
    taps = {"KERNEL_H": rows.kernel, "KERNEL_W": columns.kernel, "SHIFT": columns.first % vector}
    why = f"{conv.group_out} output channel(s) to a group; a thread makes {{}} x {_COLUMNS} outputs".format

    down = min(cdiv(2 * enough_threads, strips), rows.output // _SLIDING_ROWS)
    if conv.group_in == stride == 1 and is_aligned and conv.taps >= _SLIDING_TAPS and strips * down >= enough_threads:
        height = cdiv(rows.output, down)
        skipped = min(max(0, -rows.first), rows.kernel - 1) if down == 1 else 0
        arguments = _strips(conv, height) | {"strip_h": height, "skipped": skipped, "first_h": rows.first + skipped}
        plan.steps.append(_step("conv/sliding.ptx", conv, traits, arguments, why(height), **taps))
        return True

    def cost(height: int) -> int:
        threads = max(strips * cdiv(rows.output, height), enough_threads)
        return threads * (height * (conv.taps + 8) + ((height - 1) * stride + rows.kernel) * _ROW_COST + conv.taps)

    is_short_of_registers = stride == 2 or (conv.dtype == "f32" and conv.taps > 25)
    height = min(_WINDOW_ROWS[is_short_of_registers:], key=cost)
    arguments, sides = _strips(conv, height) | _channel_loop(conv), {"STRIDE": stride, "ROWS": height, "VECTOR": vector}
    plan.steps.append(_step("conv/window.ptx", conv, traits, arguments, why(height), **taps, **sides))
    return True


def direct_step(conv: Convolution, traits: Traits, why: str) -> Step:
    across, filters = cdiv(conv.width.output, _COLUMNS), conv.weight
    threads = conv.batch * conv.channels_out * conv.height.output * across
    arrays = {"input": conv.input, "out": conv.out, "residual": conv.residual or conv.out}
    pixel_bytes = {f"{name}_pixel_bytes": each.pixel * each.itemsize for name, each in arrays.items()}
    counts = round_up(threads, _THREADS), conv.input_pixels, *pixel_bytes.values()
    inner = conv.channels_out if conv.channels_last else 1
    arguments = {
        **geometry(conv, "input", "output", "kernel", "stride", "dilation", "first"),
        **_channel_loop(conv),
        **pixel_bytes,
        "threads": threads,
        "threads_across": across,
        "inner_channels": inner,
        "outer_channels": conv.channels_out // inner,
        "group_out": conv.group_out,
        "weight_slab_stride": 0,
        "weight_row_stride": filters.image * filters.itemsize,
        "tap_bytes": filters.pixel * filters.itemsize,
        "next_channel_bytes": (filters.channel - conv.taps * filters.pixel) * filters.itemsize,
    }
    bits = 32 if conv.is_small and max(counts) < SMALL // _COLUMNS else 64
    return _step("conv/direct.ptx", conv, traits, arguments, why, BITS=bits)
