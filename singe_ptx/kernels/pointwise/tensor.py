"""Contracts of the tensor kernels, whose arrays are (B, T, C) views with contiguous rows, each in its own dtype."""

from itertools import product

from ...arguments.layout import Layout
from ..call import Call
from ..plan import Late, Pointer
from .problem import IDS, Map, Region, View, moved, region_of

Named = tuple[str, Layout]


def describe_combine(operation: str, call: Call) -> Map:
    output = _tensor(call, "output")
    region = region_of(output[1].shape, out=output, a=_broadcasting(call, "input", output), b=output)
    act_x, act_y, act_out = (call.given(name) or "none" for name in ("act_x", "act_y", "act_out"))
    return Map(operation, (region,), {}, act_x, act_y, act_out)


def describe_activate(call: Call) -> Map:
    region, act = _in_place(call), call.given("act")
    return Map("none", () if act == "none" else (region,), act_out=act)


def describe_affine(call: Call) -> Map:
    return Map("affine", (_in_place(call),), {"alpha": Late("scale"), "beta": Late("bias")})


def describe_blend(call: Call) -> Map:
    if _tensor(call, "factor", 1)[1].shape != (4,):
        call.refuse("factor", "shape (4,)", call.given("factor").shape)
    output = _tensor(call, "output")
    region = region_of(output[1].shape, out=output, a=_matching(call, "input", output), b=output)
    return Map("blend", (region,), {"factors": Pointer("factor")})


def describe_lerp(call: Call) -> Map:
    output = _tensor(call, "output")
    ends = _matching(call, "input", output), output
    a, b = reversed(ends) if call.given("reversed") else ends
    return Map("lerp", (region_of(output[1].shape, out=output, a=a, b=b, c=_broadcasting(call, "factor", output)),))


def describe_gated(call: Call) -> Map:
    _, both = _tensor(call, "input")
    *rows, columns = both.shape
    if columns % 2:
        call.refuse("input", "an even number of columns", columns)
    half = both._replace(shape=(*rows, columns // 2))
    output = _shaped(call, "output", half.shape, "that of input with half the columns")
    gate = View.of("input", half, 3)
    views = {"out": View.of(*output, 3), "a": gate, "b": gate.advanced(columns // 2 * both.itemsize)}
    return Map("mul", (Region(half.shape, views),), act_a=call.given("act"))


def describe_embed(call: Call) -> Map:
    (_, tokens), (_, table) = _tensor(call, "tokens", 2), _tensor(call, "input", 2)
    rows, channels = table.shape
    output = _shaped(call, "output", (*tokens.shape, channels), "that of tokens, then the channels of input")
    row_stride, channel_stride = View.of("input", table, 2).strides
    ids = View.of("tokens", tokens, 2)
    views = {
        "out": View.of(*output, 3),
        "a": View(Pointer("input"), table.dtype, (0, 0, channel_stride), table.misalignment, row_stride),
        IDS: ids._replace(strides=(*ids.strides, 0)),
    }
    # The kernel reads an id as unsigned, so a negative i32 is 2**31 or more.
    row_count = min(rows, 2**31) if tokens.dtype == "i32" else rows
    return moved("lookup", Region(output[1].shape, views), row_count=row_count, row_stride=row_stride)


def describe_blit(call: Call) -> Map:
    source = _tensor(call, "input")
    return moved("copy", region_of(source[1].shape, out=_matching(call, "output", source), a=source))


def describe_transpose(call: Call) -> Map:
    _, source = _tensor(call, "input")
    (batches, tokens, channels), (batch_stride, token_stride, channel_stride) = source.shape, source.strides
    swapped = source._replace(shape=(tokens, batches, channels), strides=(token_stride, batch_stride, channel_stride))
    output = _shaped(call, "output", swapped.shape, "that of input with the first two axes swapped")
    return moved("copy", region_of(swapped.shape, out=output, a=("input", swapped)))


def describe_tiling(call: Call) -> Map:
    (_, source), (_, output) = _tensor(call, "input"), _tensor(call, "output")
    channels = output.shape[2]
    if 0 in source.shape[:2] or source.shape[2] != channels:
        call.refuse("input", f"shape (1 or more, 1 or more, {channels})", call.given("input").shape)
    out, tile = View.of("output", output, 3), View.of("input", source, 3)
    (tile_batches, tile_tokens, _), (batch_stride, token_stride, channel_stride) = source.shape, out.strides
    out = out._replace(
        strides=(tile_batches * batch_stride, batch_stride, tile_tokens * token_stride, token_stride, channel_stride)
    )
    tile = tile._replace(strides=(0, tile.strides[0], 0, *tile.strides[1:]))
    regions = [
        Region((*batches, *tokens, channels), {"out": out.advanced(b * batch_stride + t * token_stride), "a": tile})
        for (b, batches), (t, tokens) in product(*map(_tiles, output.shape[:2], source.shape[:2]))
    ]
    return moved("copy", *regions)


def describe_copy(call: Call) -> Map:
    source = _tensor(call, "source", 4)
    _require_one_dtype(call)
    return moved("copy", region_of(source[1].shape, out=_matching(call, "destination", source), a=source))


def describe_copy_batch(call: Call) -> Map:
    (_, source), (_, destination) = _tensor(call, "source"), _tensor(call, "destination")
    _require_one_dtype(call)
    _shaped(call, "destination", (destination.shape[0], *source.shape[1:]), "with the last two axes of source")
    views = {}
    for role, name, layout in (("out", "destination", destination), ("a", "source", source)):
        batch, view = call.given(f"{name}_batch"), View.of(name, layout, 3)
        if not 0 <= batch < layout.shape[0]:
            call.refuse(f"{name}_batch", f"an index into the {layout.shape[0]} batches of {name}", batch)
        views[role] = view.advanced(batch * view.strides[0])
    return moved("copy", Region((1, *source.shape[1:]), views))


def describe_fill(call: Call) -> Map:
    x = _tensor(call, "x", max(call.array("x").rank, 1))
    return moved("fill", region_of(x[1].shape, out=x), pattern=Late("value"))


def _tiles(length: int, tile: int) -> list[tuple[int, tuple[int, int]]]:
    """The start and the (count, length) of the whole tiles along an axis, and of the partial one."""
    count, rest = divmod(length, tile)
    return [(0, (count, tile)), (count * tile, (1, rest))]


def _in_place(call: Call) -> Region:
    x = _tensor(call, "x")
    return region_of(x[1].shape, out=x, a=x)


def _tensor(call: Call, name: str, rank: int = 3) -> Named:
    return name, call.rows(name, rank)


def _shaped(call: Call, name: str, shape: tuple[int, ...], reason: str) -> Named:
    tensor = _tensor(call, name, len(shape))
    if tensor[1].shape != shape:
        call.refuse(name, f"shape {shape}, {reason}", call.given(name).shape)
    return tensor


def _matching(call: Call, name: str, other: Named) -> Named:
    return _shaped(call, name, other[1].shape, f"that of {other[0]}")


def _broadcasting(call: Call, name: str, output: Named) -> Named:
    tensor = _tensor(call, name)
    (batches, tokens, channels), shape = output[1].shape, tensor[1].shape
    if shape[0] not in (batches, 1) or shape[1] not in (tokens, 1) or shape[2] != channels:
        call.refuse(name, f"shape ({batches} or 1, {tokens} or 1, {channels})", call.given(name).shape)
    return tensor


def _require_one_dtype(call: Call) -> None:
    source, destination = call.given("source").dtype, call.given("destination").dtype
    if source != destination:
        call.refuse("destination", f"dtype {source}, that of source", destination)
