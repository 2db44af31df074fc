"""Plans the kernels that treat each token alone."""

from math import prod
from typing import Any

from ...arguments.layout import ALIGNMENT
from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, divisor
from ..plan import Argument, Late, Plan, Step, Variant
from .arguments import array_arguments, counted, cursor_arguments
from .problem import Mix

_WARPS = 8  # to a block, as in ptx/rwkv/parts/strips.ptx
_NORM_WIDTH = 8  # channels to a thread in ptx/rwkv/norm_shift.ptx


def plan_token_shift(mix: Mix, traits: Traits) -> Plan:
    if "norm_weight" in mix.arrays:
        return _plan_norm_shift(mix, traits)
    arguments = array_arguments(mix, ("plane", "token"), state=("slot",)) | cursor_arguments(mix.cursors)
    planes, tokens, channels = mix.result.shape
    fills_the_gpu = tokens * channels >= traits.sm_count * traits.threads_per_sm * _width(mix) // 2
    apart = 1 if fills_the_gpu and not mix.arrays["input"].strides[0] else max(planes, 1)
    arguments |= {"reversed": int(mix.reversed), "planes": divisor(apart), "planes_per_warp": planes // apart}
    dtypes = _dtypes(mix, MIX="time_mix", IN="input", OUT="output")
    return _in_strips("token_shift", mix, traits, arguments, apart * tokens, **dtypes)


def _plan_norm_shift(mix: Mix, traits: Traits) -> Plan:
    planes, tokens, channels = mix.result.shape
    if not prod(mix.result.shape):
        return Plan()
    slots = ("slot",)
    own = array_arguments(
        mix, ("plane", "token"), state=slots, saved=slots, input=("token",), norm_weight=(), norm_bias=()
    )
    # The block that saves a row must be the only one that has read it.
    apart = 1 if "saved" in mix.arrays or tokens >= traits.sm_count else planes
    arguments: dict[str, Argument] = {"saved": 0, "saved_slot_stride": 0, "eps": Late("eps")}
    arguments |= own | cursor_arguments(mix.cursors)
    arguments |= {"reversed": int(mix.reversed), "planes": divisor(apart), "planes_per_block": planes // apart}
    is_wide = channels % _NORM_WIDTH == 0 and all(each.is_aligned for each in mix.arrays.values())
    dtypes = _dtypes(mix, MIX="time_mix", IN="input", OUT="output", W="norm_weight")
    variant = Variant.of("rwkv/norm_shift.ptx", traits, **dtypes, WIDTH=_NORM_WIDTH if is_wide else 1)
    blocks, threads = counted(mix, apart * tokens), 32 * cdiv(channels, 32 * _NORM_WIDTH)
    return Plan([Step(variant, blocks, threads, arguments | {"channels": channels}, "a norm needs the whole row")])


def plan_channel_mix(mix: Mix, traits: Traits) -> Plan:
    arguments = array_arguments(mix, ("token",), state=("slot",)) | cursor_arguments(mix.cursors)
    constants = {"T": mix.result.dtype, "GATED": int("r" in mix.arrays)}
    return _in_strips("channel_mix", mix, traits, arguments, mix.result.shape[0], **constants)


def plan_control_k(mix: Mix, traits: Traits) -> Plan:
    if "kappa" in mix.arrays:
        return _by_heads("control_heads", mix, traits, {}, **_dtypes(mix, P="p", T="k"), MIXES_V=int("v" in mix.arrays))
    batches, tokens, _ = mix.result.shape
    arguments = array_arguments(mix, ("batch", "token"), p=()) | {"tokens": divisor(max(tokens, 1))}
    return _in_strips("control_k", mix, traits, arguments, batches * tokens, **_dtypes(mix, P="p", A="a", K="k"))


def plan_time_first(mix: Mix, traits: Traits) -> Plan:
    has_norm = "norm_weight" in mix.arrays
    constants = _dtypes(mix, U="u", T="x") | {"NORM": int(has_norm), "GATED": int("gate" in mix.arrays)}
    return _by_heads("time_first", mix, traits, {"eps": Late("eps")} if has_norm else {}, **constants)


def _by_heads(file: str, mix: Mix, traits: Traits, arguments: dict[str, Argument], **constants: Any) -> Plan:
    """As ptx/rwkv/parts/heads.ptx splits the work."""
    tokens, heads, size = mix.result.shape
    width = _width(mix)
    lanes = 32 if width == 1 else min(lanes for lanes in (8, 16, 32) if lanes * width >= size)
    variant = Variant.of(f"rwkv/{file}.ptx", traits, **constants, WIDTH=width, LANES=lanes)
    weights = {name: ("head",) for name, array in mix.arrays.items() if len(array.shape) == 2}
    arguments = arguments | array_arguments(mix, ("token", "head"), **weights) | {"heads": heads}
    return _by_warps(variant, mix, arguments, tokens, cdiv(heads * lanes, 32))


def _dtypes(mix: Mix, **arrays: str) -> dict[str, str]:
    return {constant: mix.arrays[name].dtype for constant, name in arrays.items()}


def _width(mix: Mix) -> int:
    width = ALIGNMENT // ITEMSIZE[mix.result.dtype]
    return width if mix.result.shape[-1] % width == 0 and all(each.is_aligned for each in mix.arrays.values()) else 1


def _in_strips(
    file: str, mix: Mix, traits: Traits, arguments: dict[str, Argument], rows: int, **constants: Any
) -> Plan:
    variant = Variant.of(f"rwkv/{file}.ptx", traits, **constants, WIDTH=_width(mix))
    return _by_warps(variant, mix, arguments, rows, cdiv(mix.result.shape[-1], 32 * _width(mix)))


def _by_warps(variant: Variant, mix: Mix, arguments: dict[str, Argument], rows: int, strips: int) -> Plan:
    if not prod(mix.result.shape):
        return Plan()
    warps = counted(mix, rows * strips)
    arguments = arguments | {"channels": mix.result.shape[-1], "strips": divisor(strips), "warps": warps}
    why = "every row is whole 16-byte vectors" if _width(mix) > 1 else "some rows are not whole 16-byte vectors"
    return Plan([Step(variant, cdiv(warps, _WARPS), 32 * _WARPS, arguments, why)])
