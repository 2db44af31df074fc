"""What `attention`, `varlen_attention` or `paged_attention` is asked for. They differ in where the keys lie."""

from math import prod
from typing import NamedTuple

from ...arguments.layout import Layout
from ...dtypes import ITEMSIZE
from ..arithmetic import divisor, pack
from ..call import Call
from ..plan import Argument, Late, Pointer

MAX_SIZE = 256
MAX_HEADS = 2**16
MAX_LENGTH = 2**29  # so that a position, plus or minus a window, stays within an s32
MAX_ROWS = 2**30

Arguments = dict[str, Argument]
_NO_TABLE: Arguments = {"block_table": 0, "table_stride": 0, "table_index_bytes": 0, "page": divisor(2 * MAX_LENGTH)}


class Heads(NamedTuple):
    """An array of rows, as (slabs, tokens, heads, size). Packed sequences are slabs with a stride of 0."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # of the three outer axes in bytes, and 0 where the length is 1
    is_aligned: bool  # whether every row starts and ends on a 16-byte boundary

    @classmethod
    def of(cls, layout: Layout, slabs: int | None = None) -> "Heads":
        """`slabs` is given for an array that lacks the first axis."""
        shape, strides, itemsize = layout.shape, layout.strides, ITEMSIZE[layout.dtype]
        if slabs is not None:
            shape, strides = (slabs, *shape), (0, *strides)
        slab = strides[0] * itemsize if shape[0] > 1 else 0
        token = strides[1] * itemsize if shape[1] > 1 else 0
        head = strides[2] * itemsize if shape[2] > 1 else 0
        return cls(
            shape, (slab, token, head), not (layout.misalignment | slab | token | head | shape[-1] * itemsize) & 15
        )

    def arguments(self, name: str) -> Arguments:
        return {name: Pointer(name), f"{name}_strides": pack("<3Q", *self.strides)}


ABSENT_LSE: Arguments = {"lse": 0, "lse_strides": pack("<3Q", 0, 0, 0)}


class Attention(NamedTuple):
    """`arguments` has all that the call alone decides, by the names of the entries' parameters."""

    dtype: str
    cache_dtype: str
    q: Heads
    k: Heads
    v: Heads
    output: Heads
    is_packed: bool  # whether the queries are, so that a sequence's count is known only on the device
    has_lengths: bool  # the same for its keys
    page: int  # or 0
    reach: int  # the most keys that one sequence's queries see between them
    is_causal: bool
    features: tuple[tuple[str, str | int], ...]  # the templates' CAPPED, MASK and MASK_STEP
    arguments: Arguments

    @property
    def sequences(self) -> int:
        return self.q.shape[0]

    @property
    def queries(self) -> int:
        """Of each sequence, or if they are packed of all."""
        return self.q.shape[1]

    @property
    def group(self) -> int:
        return self.q.shape[2] // self.k.shape[2]

    @property
    def is_ragged(self) -> bool:
        return self.is_packed and self.q.shape[0] > 1


def shaped(call: Call, name: str, axes: str, expected: tuple[int | None, ...], dtype: str = "") -> Layout:
    """An array with a contiguous last axis, whose lengths are those of `expected` that are not None."""
    layout = call.array(name)
    if len(layout.shape) != len(expected) or layout.strides[-1] != 1:
        layout = call.rows(name, len(expected))
    for length, wanted in zip(layout.shape, expected, strict=True):
        if wanted is not None and length != wanted:
            known = ", ".join("any" if each is None else str(each) for each in expected)
            call.refuse(name, f"shape {axes} = ({known})", f"shape {call.array(name).shape}")
    if dtype and layout.dtype != dtype:
        call.refuse(name, f"dtype {dtype}", layout.dtype)
    return layout


def _span(side: str, limit: int, name: str = "", layout: Layout | None = None, has_begins: bool = False) -> Arguments:
    """How a kernel finds each sequence's queries or keys: from an array of starts, one of lengths, or neither."""
    size = ITEMSIZE[layout.dtype] if layout else 0
    return {
        f"{side}_begins": Pointer(name) if has_begins else 0,
        f"{side}_ends": Pointer(name, size * has_begins) if layout else 0,
        f"{side}_index_bytes": size,
        f"{side}_limit": limit,
    }


def _keys_and_values(
    call: Call, q: Layout, names: tuple[str, str], axes: str, *outer: int | None
) -> tuple[Layout, Layout]:
    k_name, v_name = names
    is_fp8 = call.array(k_name).dtype == "f8e4m3"
    k = shaped(call, k_name, f"({axes}, Hk, D)", (*outer, None, q.shape[-1]), "" if is_fp8 else q.dtype)
    v = shaped(call, v_name, f"({axes}, Hk, Dv)", (*k.shape[:-1], None), k.dtype)
    for name, size in ("q", q.shape[-1]), (v_name, v.shape[-1]):
        if size % 8 or not 0 < size <= MAX_SIZE:
            call.refuse(name, f"a head size that is a multiple of 8, up to {MAX_SIZE}", size)
    if not k.shape[-2] or q.shape[-2] % k.shape[-2]:
        call.refuse(k_name, f"a count of heads that divides the queries' {q.shape[-2]}", k.shape[-2])
    if q.shape[-2] > MAX_HEADS or q.shape[-3] > MAX_LENGTH or prod(q.shape[:-1]) > MAX_ROWS:
        call.refuse("q", f"at most {MAX_HEADS} heads, {MAX_LENGTH} tokens and {MAX_ROWS} rows", f"shape {q.shape}")
    if max(k.shape) > MAX_LENGTH:
        call.refuse(k_name, f"no axis longer than {MAX_LENGTH}", f"shape {k.shape}")
    return k, v


def _starts(call: Call) -> tuple[Layout, int]:
    starts = shaped(call, "query_starts", "(B + 1,)", (None,))
    if not 0 < starts.shape[0] <= MAX_LENGTH:
        call.refuse("query_starts", f"B + 1 elements, from 1 to {MAX_LENGTH}", starts.shape[0])
    return starts, starts.shape[0] - 1


def _mask(call: Call, shape: tuple[int, ...]) -> tuple[str, int, Arguments]:
    """Its type, its step from key to key, and its arguments."""
    layout = call.array("mask")
    if layout.rank <= 4:
        layout = layout.with_rank(4)
    if layout.rank > 4 or any(length not in (1, full) for length, full in zip(layout.shape, shape, strict=True)):
        call.refuse("mask", f"a shape that broadcasts to (B, H, Tq, Tk) = {shape}", f"shape {call.array('mask').shape}")
    step = int(shape[3] <= 1 or (layout.shape[3] > 1 and layout.strides[3] > 0))
    if step:
        call.require_compact_rows("mask")
    lengths, strides = (tuple(each[axis] for axis in (0, 2, 1, 3)) for each in (layout.shape, layout.strides))
    arguments = Heads.of(Layout(layout.dtype, lengths, strides)).arguments("mask")
    return "u8" if layout.dtype == "bool" else layout.dtype, step, arguments


def _problem(
    call: Call, q: Layout, k: Layout, v: Layout, keys: int, arguments: Arguments, packed: int | None = None
) -> Attention:
    """`keys` is the most that a sequence can have, and `packed` the count of packed sequences."""
    axes = "T, H" if packed is not None else "B, Tq, H"
    output = shaped(call, "output", f"({axes}, Dv)", (*q.shape[:-1], v.shape[-1]), q.dtype)
    page = k.shape[1] if call.given("block_table") else 0
    slabs = packed if k.rank == 3 else None
    arrays = Heads.of(q, packed), Heads.of(k, slabs), Heads.of(v, slabs), Heads.of(output, packed)
    for name, array in zip(("q", "k", "v", "output"), arrays, strict=True):
        arguments |= array.arguments(name)
    sequences, queries, heads, size = arrays[0].shape
    if call.given("lse"):
        lse = call.array("lse")
        if lse.rank >= q.rank or lse.with_rank(q.rank - 1).shape != q.shape[:-1]:
            call.refuse("lse", f"shape ({axes}) = {q.shape[:-1]}", f"shape {lse.shape}")
        arguments |= Heads.of(lse.with_rank(q.rank - 1), packed).arguments("lse")
    else:
        arguments |= ABSENT_LSE
    if call.given("sinks"):
        shaped(call, "sinks", "(H,)", (heads,))
    mask, mask_step = "none", 1
    if call.given("mask"):
        mask, mask_step, mask_arguments = _mask(call, (sequences, heads, queries, keys))
        arguments |= mask_arguments

    is_causal, is_fp8 = call.given("causal"), k.dtype != q.dtype
    window = min(call.size("window") or MAX_LENGTH, MAX_LENGTH)
    arguments |= {
        "sequences": sequences,
        "group": heads // k.shape[-2],
        "slabs": arrays[1].shape[0],
        "key_size": size,
        "value_size": v.shape[-1],
        "behind": window - 1,
        "ahead": 1 if is_causal else window,
        "sinks": Pointer("sinks") if call.given("sinks") else 0,
        "scale": Late("scale") if call.given("scale") else size**-0.5,
        "softcap": Late("softcap"),
        "k_scale": Late("k_scale") if is_fp8 else 1.0,
        "v_scale": Late("v_scale") if is_fp8 else 1.0,
    }
    features = ("CAPPED", int(bool(call.given("softcap")))), ("MASK", mask), ("MASK_STEP", mask_step)
    is_packed, reach = packed is not None, min(keys, window + queries)
    has_lengths = arguments["key_ends"] != 0
    return Attention(q.dtype, k.dtype, *arrays, is_packed, has_lengths, page, reach, is_causal, features, arguments)


def describe_dense(call: Call) -> Attention:
    q = shaped(call, "q", "(B, Tq, H, D)", (None,) * 4)
    k, v = _keys_and_values(call, q, ("k", "v"), "B, Tk", q.shape[0], None)
    lengths = shaped(call, "key_lengths", "(B,)", q.shape[:1]) if call.given("key_lengths") else None
    spans = _span("query", q.shape[1]) | _span("key", k.shape[1], "key_lengths", lengths)
    return _problem(call, q, k, v, k.shape[1], spans | _NO_TABLE)


def describe_packed(call: Call) -> Attention:
    q, (starts, sequences) = shaped(call, "q", "(T, H, D)", (None,) * 3), _starts(call)
    k, v = _keys_and_values(call, q, ("k", "v"), "S", None)
    key_starts = shaped(call, "key_starts", "(B + 1,)", starts.shape)
    spans = _span("query", q.shape[0], "query_starts", starts, True)
    spans |= _span("key", k.shape[0], "key_starts", key_starts, True)
    return _problem(call, q, k, v, k.shape[0], spans | _NO_TABLE, sequences)


def describe_paged(call: Call) -> Attention:
    q, (starts, sequences) = shaped(call, "q", "(T, H, D)", (None,) * 3), _starts(call)
    k, v = _keys_and_values(call, q, ("k_cache", "v_cache"), "P, page", None, None)
    table = shaped(call, "block_table", "(B, pages)", (sequences, None))
    lengths = shaped(call, "key_lengths", "(B,)", (sequences,))
    keys = table.shape[1] * k.shape[1]
    if keys > MAX_LENGTH:
        call.refuse("block_table", f"pages for at most {MAX_LENGTH} keys", f"{table.shape[1]} pages of {k.shape[1]}")
    arguments = _span("query", q.shape[0], "query_starts", starts, True) | _span("key", keys, "key_lengths", lengths)
    arguments |= {
        "block_table": Pointer("block_table"),
        "table_stride": table.strides[0] * table.itemsize if sequences > 1 else 0,
        "table_index_bytes": table.itemsize,
        "page": divisor(max(k.shape[1], 1)),
    }
    problem = _problem(call, q, k, v, keys, arguments, sequences)
    arguments |= {"k": Pointer("k_cache"), "v": Pointer("v_cache")}
    return problem
