"""Plans the unfolding of a 1-d convolution's input."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant, pointers
from .problem import Unfolding

_TILE_BITS, _MAX_WIDTH_BITS = 11, 6


def plan_im2col(unfolding: Unfolding, traits: Traits) -> Plan:
    axis = unfolding.width
    columns = unfolding.group_in * axis.kernel
    if not unfolding.batch * columns * axis.output:
        return Plan()
    bits = min((columns - 1).bit_length(), _MAX_WIDTH_BITS)
    down, across = cdiv(axis.output, 2 ** (_TILE_BITS - bits)), cdiv(columns, 2**bits)
    arguments: dict[str, Argument] = {
        **pointers("out", "input"),
        "input_batch_bytes": 4 * unfolding.input.strides[0] * (unfolding.batch > 1),
        "input_group_bytes": 4 * unfolding.group_in * axis.input,
        "input_length": axis.input,
        "output_length": axis.output,
        "stride": axis.stride,
        "dilation": axis.dilation,
        "first": axis.first,
        "columns": columns,
        "tile_bits": bits,
        **divisors(taps=axis.kernel, groups=unfolding.groups, tiles_down=down, tiles_across=across),
    }
    grid = unfolding.batch * unfolding.groups * down * across
    return Plan([Step(Variant.of("conv/im2col.ptx", traits), grid, 256, arguments, f"tiles of {2**bits} column(s)")])
