"""`from_checkpoint`, and how each method stores a layer. docs/checkpoints.md has the layouts."""

from collections.abc import Callable, Mapping
from math import gcd
from typing import Any

import numpy as np

from ..arguments.scalars import flag
from ..devices import get_device
from ..devices.protocol import Device
from ..dtypes import FLOAT, INDEX
from ..errors import ArgumentError
from ..kernels.arithmetic import cdiv
from ..kernels.packed.loading import Nibbles, Source
from ..kernels.packed.packing import CHUNK, PANEL
from .eight_bit import BY_BLOCK, BY_ROW, EightBit
from .four_bit import FourBit
from .memory import check_shape, naming, on_host
from .reading import Settings, Tensors, is_integer
from .weight import QuantizedWeight

_WORDS, _BYTES, _F32 = ("i32", "u32"), ("u8",), ("f32",)
_AWQ_ORDER = 0x73625140  # nibble j says which nibble of a word holds its column j
_MIDDLE = 8  # the zero point of a symmetric layer
_SCHEME_KEYS = "num_bits", "type", "strategy", "group_size", "block_structure", "symmetric", "actorder"


def from_checkpoint(
    tensors: Mapping[str, Any], config: Mapping[str, Any], device: Device | str | None = None, interleaved: bool = False
) -> QuantizedWeight:
    """One layer, from its tensors, named without the layer's prefix, and the model's `quantization_config`.

    If `interleaved`, gate and up rows alternate, as in gpt-oss, and are put in the order that `gated` takes.
    """
    with naming("from_checkpoint"):
        with naming("interleaved"):
            interleaved = flag(interleaved)
        arrays, settings = Tensors(tensors), Settings("config", config)
        layer = _METHODS[settings.choice("quant_method", *_METHODS)](arrays, settings)
        if interleaved and layer.shape[-2] % 2:
            raise ArgumentError(f"interleaved: expected a layer with an even number of rows; got {layer.shape[-2]}")
        place = get_device(arrays.devices[0] if device is None and arrays.devices else device)
    return layer.packed(place, interleaved)


def _gptq(tensors: Tensors, config: Settings) -> FourBit:
    config.choice("bits", 4)
    config.choice("is_marlin_format", False, default=False)
    key = "checkpoint_format" if config.get("checkpoint_format") else "format"
    offset = int(config.choice(key, "gptq", "gptq_v2", default="gptq") == "gptq")
    words, rows = tensors.shape("qweight", _WORDS, "(K/8, N)")
    codes = Nibbles(eight_rows=64, row=8, eight_columns=8 * rows, column=1)
    layer = _packed_along_rows(tensors, config, (rows, 8 * words), (words, rows), codes)
    layer = layer._replace(source=layer.source._replace(zero_offset=offset))
    return _with_groups(_without_plain_zeros(layer), tensors, "g_idx")


def _awq(tensors: Tensors, config: Settings) -> FourBit:
    config.choice("bits", 4)
    config.choice("version" if config.get("version") else "format", "gemm", default="gemm")
    config.choice("zero_point", True, default=True)
    width, words = tensors.shape("qweight", _WORDS, "(K, N/8)")
    layer = _packed_along_rows(tensors, config, (8 * words, width), (width, words), Nibbles.strided(1, 8 * words))
    return _without_plain_zeros(layer._replace(source=layer.source._replace(row_order=_AWQ_ORDER)))


def _packed_along_rows(
    tensors: Tensors, config: Settings, shape: tuple[int, int], stored_shape: tuple[int, int], codes: Nibbles
) -> FourBit:
    """GPTQ and AWQ have the same statistics."""
    check_shape("qweight", shape)
    rows, width = shape
    group = config.group("group_size", width)
    count, why = cdiv(width, group), f"for qweight {stored_shape} and a group_size of {group}"
    arrays = {
        "codes": tensors.array("qweight", _WORDS, stored_shape),
        "scales": tensors.array("scales", FLOAT, (count, rows), why),
        "zeros": tensors.array("qzeros", _WORDS, (count, cdiv(rows, 8)), why),
    }
    source = Source(codes, group, count, (1, rows), zeros=Nibbles.strided(1, 8 * cdiv(rows, 8)))
    return FourBit("int4", shape, source, arrays)


def _without_plain_zeros(layer: FourBit) -> FourBit:
    """Most GPTQ layers are symmetric, and those decode faster."""
    if (on_host(layer.arrays["zeros"]).view(np.uint32) != 0x11111111 * (_MIDDLE - layer.source.zero_offset)).any():
        return layer
    arrays = {name: array for name, array in layer.arrays.items() if name != "zeros"}
    return layer._replace(source=layer.source._replace(zeros=None), arrays=arrays)


def _with_groups(layer: FourBit, tensors: Tensors, name: str) -> FourBit:
    if not tensors.has(name):
        return layer
    width, count = layer.shape[-1], layer.source.group_count
    groups = tensors.values(name, INDEX, (width,)).astype(np.int64)
    if (outside := (groups < 0) | (groups >= count)).any():
        first = int(outside.argmax())
        raise ArgumentError(f"{name}: expected groups from 0 to {count - 1}; got {groups[first]} for column {first}")
    return layer if (groups == np.arange(width) // layer.source.group).all() else layer._replace(groups=groups)


def _compressed_tensors(tensors: Tensors, config: Settings) -> FourBit | EightBit:
    if config.get("transform_config"):
        config.refuse("transform_config", "none, since a layer's rotations are not applied")
    listed = config.part("config_groups")
    groups = [listed.part(name) for name in listed.values]
    kinds = [[each.get("format"), *map(each.part("weights").get, _SCHEME_KEYS)] for each in groups]
    if not groups or any(repr(kind) != repr(kinds[0]) for kind in kinds):
        got = "groups that differ" if groups else "none"
        raise ArgumentError(f"{listed.name}: expected the one group of this layer; got {got}")
    has_own_format = groups[0].get("format") and config.get("format") in (None, "mixed-precision")
    format = (groups[0] if has_own_format else config).choice("format", "pack-quantized", "float-quantized")
    return (_pack_quantized if format == "pack-quantized" else _float_quantized)(tensors, groups[0].part("weights"))


def _pack_quantized(tensors: Tensors, scheme: Settings) -> FourBit:
    scheme.choice("num_bits", 4)
    scheme.choice("type", "int")
    is_grouped = scheme.choice("strategy", "group", "channel") == "group"
    rows, words = tensors.shape("weight_packed", _WORDS, "(N, K/8)")
    width = 8 * words
    if tensors.has("weight_shape"):
        stated_rows, width = map(int, tensors.values("weight_shape", INDEX, (2,)))
        if (stated_rows, cdiv(width, 8)) != (rows, words):
            expected = f"({rows}, {8 * words}), as weight_packed has"
            raise ArgumentError(f"weight_shape: expected {expected}; got {(stated_rows, width)}")
    check_shape("weight_packed", (rows, width))
    group = scheme.group("group_size", width)
    if not is_grouped and group < width:
        scheme.refuse("group_size", "none, since the strategy is 'channel'")
    count, why = cdiv(width, group), f"for weight_packed {(rows, words)} and a group_size of {group}"
    source = Source(Nibbles.strided(8 * words, 1), group, count, (count, 1))
    arrays = {
        "codes": tensors.array("weight_packed", _WORDS, (rows, words)),
        "scales": tensors.array("weight_scale", FLOAT, (rows, count), why),
    }
    if not scheme.choice("symmetric", True, False, default=True) or tensors.has("weight_zero_point"):
        arrays["zeros"] = tensors.array("weight_zero_point", _WORDS, (cdiv(rows, 8), count), why)
        source = source._replace(zeros=Nibbles(eight_rows=8 * count, row=1, eight_columns=64, column=8))
    if str(scheme.get("actorder")) in ("group", "dynamic", "True"):
        tensors.shape("weight_g_idx", INDEX)
    return _with_groups(FourBit("int4", (rows, width), source, arrays), tensors, "weight_g_idx")


def _float_quantized(tensors: Tensors, scheme: Settings) -> EightBit:
    scheme.choice("num_bits", 8)
    scheme.choice("type", "float")
    scheme.choice("symmetric", True, default=True)
    strategy = scheme.choice("strategy", "tensor", "channel", "block")
    if strategy == "block":
        scheme.choice("block_structure", [PANEL, PANEL], f"{PANEL}x{PANEL}", default=[PANEL, PANEL])
    return _scaled(tensors, "weight_scale", strategy)


def _fp8(tensors: Tensors, config: Settings) -> EightBit:
    config.choice("fmt", "e4m3", default="e4m3")
    if config.get("weight_block_size") is not None:
        config.choice("weight_block_size", [PANEL, PANEL])
        return _scaled(tensors, "weight_scale_inv", "block")
    is_inverse = tensors.has("weight_scale_inv") and not tensors.has("weight_scale")
    return _scaled(tensors, "weight_scale_inv" if is_inverse else "weight_scale", "tensor")


def _scaled(tensors: Tensors, name: str, strategy: str) -> EightBit:
    rows, width = shape = tensors.shape("weight", ("f8e4m3",), "(N, K)")
    check_shape("weight", shape)
    sides = {"tensor": (1, 1), "channel": (rows, 1), "block": (cdiv(rows, PANEL), cdiv(width, PANEL))}[strategy]
    scales = tensors.values(name, (*FLOAT, "f64"), sides, f"for weight {shape} with a scale for each {strategy}")
    codes = tensors.array("weight", ("f8e4m3",), shape)
    if strategy == "block":
        return EightBit(shape, codes, scales, BY_BLOCK)
    return EightBit(shape, codes, np.broadcast_to(scales, (rows, 1)), BY_ROW)


def _bitsandbytes(tensors: Tensors, config: Settings) -> FourBit:
    config.choice("load_in_8bit", False, default=False)
    config.choice("load_in_4bit", True, default=True)
    prefix = "weight.quant_state.bitsandbytes__"
    kind = "fp4" if tensors.has(prefix + "fp4") else "nf4"
    state = tensors.settings(prefix + kind)
    is_nested = state.get("nested_offset") is not None
    for key, stored in ("bnb_4bit_quant_type", kind), ("bnb_4bit_use_double_quant", is_nested):
        with naming(f"beside {state.name}"):
            config.choice(key, stored, default=stored)
    shape = state.get("shape")
    if not (isinstance(shape, list) and len(shape) == 2 and all(map(is_integer, shape))) or shape[1] % CHUNK:
        state.refuse("shape", f"[N, K], where K is a multiple of {CHUNK}")
    rows, width = shape = tuple(shape)
    check_shape(f"{state.name}['shape']", shape)
    if (block := state.length("blocksize")) % CHUNK:
        state.refuse("blocksize", f"a multiple of {CHUNK}")
    levels = tensors.values("weight.quant_map", _F32, (16,))
    if not (np.abs(levels) <= 1).all():
        raise ArgumentError(f"weight.quant_map: expected levels from -1 to 1; got {levels.tolist()}")
    count, why = cdiv(rows * width, block), f"for the shape {shape} and the blocksize {block} of {state.name}"
    arrays = {
        "codes": tensors.array("weight", _BYTES, (rows * width // 2, 1), why),
        "scales": tensors.array("weight.absmax", _BYTES if is_nested else _F32, (count,), why),
    }
    # A block may span rows. Its parts within a row are whole groups.
    group = gcd(width, block)
    source = Source(Nibbles.strided(width, 1), group, width // group, (width, group), block, is_even_high=True)
    if is_nested:
        outer, offset = state.length("nested_blocksize"), state.get("nested_offset")
        if type(offset) not in (int, float) or not abs(offset) <= float(np.finfo(np.float32).max):
            state.refuse("nested_offset", "a finite number")
        arrays["nested_map"] = tensors.array("weight.nested_quant_map", _F32, (256,))
        arrays["nested_scales"] = tensors.array("weight.nested_absmax", _F32, (cdiv(count, outer),), why)
        source = source._replace(nested=(outer, float(offset)))
    return FourBit("table4", shape, source, arrays, levels=levels.tobytes())


def _mxfp4(tensors: Tensors, config: Settings) -> FourBit:
    *rows, count, _ = stored = tensors.shape("blocks", _BYTES, "(N, K/32, 16)", "(E, N, K/32, 16)")
    shape = (*rows, CHUNK * count)
    check_shape("blocks", shape)
    arrays = {
        "codes": tensors.array("blocks", _BYTES, (*rows, count, 16)),
        "scales": tensors.array("scales", _BYTES, (*rows, count), f"for blocks {stored}"),
    }
    return FourBit("e2m1", shape, Source(Nibbles.strided(shape[-1], 1), CHUNK, count, (count, 1)), arrays)


_METHODS: dict[str, Callable[[Tensors, Settings], FourBit | EightBit]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "bitsandbytes": _bitsandbytes,
    "mxfp4": _mxfp4,
}
