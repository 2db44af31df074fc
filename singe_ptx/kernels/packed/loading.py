"""The launches that make a QuantizedWeight and read it back. None is a public kernel."""

from collections.abc import Iterator
from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ...dtypes import FLOAT
from ..arithmetic import cdiv
from ..plan import Argument, Pointer, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import array_arguments
from .packing import CHUNK, Packed, Packing
from .samples import sample_packings

IN_ORDER = 0x76543210


class Nibbles(NamedTuple):
    """The strides of a matrix of them, as ptx/packing/pack.ptx uses them."""

    eight_rows: int
    row: int
    eight_columns: int
    column: int

    @classmethod
    def strided(cls, row: int, column: int) -> "Nibbles":
        return cls(8 * row, row, 8 * column, column)


class Source(NamedTuple):
    """How a checkpoint's 4-bit layer lies in the arrays that ptx/packing/pack.ptx names."""

    codes: Nibbles
    group: int
    group_count: int
    scale_strides: tuple[int, int]  # of a row, and of a group
    scale_block: int = 1
    zeros: Nibbles | None = None
    zero_offset: int = 0
    row_order: int = IN_ORDER
    is_even_high: bool = False
    is_interleaved: bool = False
    has_groups: bool = False
    nested: tuple[int, float] | None = None  # the block, and the offset


def pack_step(source: Source, packing: Packing, traits: Traits) -> Step:
    """Into the array `packed`, which has its table of columns already."""
    packed, (scale_row, scale_group) = Packed("packed", packing), source.scale_strides
    arguments = packed.strip_arguments("packed") | {
        "columns": packed.columns(),
        "groups": Pointer("groups") if source.has_groups else 0,
        "scales": Pointer("scales"),
        "scale_row": scale_row,
        "scale_group": scale_group,
        "scale_block": source.scale_block,
        "row_order": source.row_order,
        "flip": int(source.is_even_high),
        "half": packing.rows // 2 * source.is_interleaved,
        "rows": packing.rows,
        "source_width": packing.shape[-1],
        "group": source.group,
        "group_count": source.group_count,
        "words": packing.width // 8,
    }
    for name, nibbles in ("codes", source.codes), ("zeros", source.zeros):
        if nibbles:
            arguments |= {name: Pointer(name)} | {f"{name}_{key}": value for key, value in nibbles._asdict().items()}
    if source.zeros:
        arguments["zero_offset"] = source.zero_offset
    if source.nested:
        arguments |= {name: Pointer(name) for name in ("nested_map", "nested_scales")}
        arguments["nested_block"], arguments["nested_offset"] = source.nested
    variant = Variant.of("packing/pack.ptx", traits, **packing.constants(), NESTED=int(bool(source.nested)))
    return Step.of(variant, packing.experts * packing.rows, arguments, "the only way")


def unpack_step(packing: Packing, dtype: str, traits: Traits) -> Step:
    """From the array `packed` to the dense `out`."""
    packed = Packed("packed", packing)
    out = Stored("out", Layout.compact(dtype, packing.experts, *packing.shape[-2:]))
    sizes = {
        "columns": packed.columns(),
        "rows": packing.rows,
        "out_width": packing.shape[-1],
        "panels": packing.panels,
    }
    variant = Variant.of("packing/unpack.ptx", traits, **packing.constants(), OUT=dtype)
    arguments = packed.arguments() | array_arguments("out", out) | sizes
    return Step.of(variant, packing.experts * packing.rows, arguments, "the only way")


def join_step(part: Packed, whole: Packed, first_expert: int, first_row: int, traits: Traits) -> Step:
    packing = part.packing
    arguments = part.strip_arguments("source") | whole.strip_arguments("target")
    arguments |= {"first_expert": first_expert, "first_row": first_row}
    arguments |= {"rows": packing.rows, "chunks": packing.width // CHUNK}
    variant = Variant.of("packing/join.ptx", traits, **whole.packing.constants(), SOURCE_STRIP=packing.strip_bytes)
    return Step.of(variant, packing.experts * packing.rows, arguments, "the only way")


def round_step(weight: Layout, group: int, traits: Traits) -> Step:
    """From the matrix `input` to the dense `codes`, `scales` and `zeros`."""
    rows, width = weight.shape
    codes = Stored("codes", Layout.compact("u8", rows, cdiv(width, 2)))
    arguments: dict[str, Argument] = {"width": width, "group": group, "groups": cdiv(width, group)}
    arguments |= array_arguments("input", Stored("input", weight)) | array_arguments("codes", codes)
    arguments |= {name: Pointer(name) for name in ("scales", "zeros")}
    return Step.of(Variant.of("packing/round_int4.ptx", traits, T=weight.dtype), rows, arguments, "the only way")


def sample_steps(traits: Traits) -> Iterator[Step]:
    for number, packing in enumerate(sample_packings(4096, 4096)):
        yield unpack_step(packing, FLOAT[number % 3], traits)
        if not packing.is_fp8:
            nibbles, nested = Nibbles.strided(4096, 1), (256, 0.5) if packing.levels else None
            source = Source(nibbles, 128, 32, (32, 1), zeros=nibbles if packing.has_zeros else None, nested=nested)
            yield pack_step(source, packing, traits)
            yield join_step(Packed("part", packing._replace(has_zeros=False)), Packed("whole", packing), 0, 0, traits)
    for dtype in FLOAT:
        yield round_step(Layout.compact(dtype, 4096, 4096), 128, traits)
