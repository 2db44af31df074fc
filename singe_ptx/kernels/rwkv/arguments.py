"""The arguments that ptx/rwkv/parts declares parameters for."""

from ...errors import ArgumentError
from ..plan import Argument, Pointer
from .problem import MAX_COUNT, Cursors, Mix


def array_arguments(mix: Mix, axes: tuple[str, ...], **other_axes: tuple[str, ...]) -> dict[str, Argument]:
    """Each array and its strides. `axes` names the leading axes of the arrays that `other_axes` does not list."""
    arguments: dict[str, Argument] = {}
    for name, array in mix.arrays.items():
        named = zip(other_axes.get(name, axes), array.strides, strict=True)
        arguments |= {name: array.pointer, **{f"{name}_{axis}_stride": stride for axis, stride in named}}
    return arguments


def cursor_arguments(cursors: Cursors | None) -> dict[str, Argument]:
    assert cursors
    return {
        "cursors": Pointer("cursors"),
        "cursors_token_stride": cursors.stride,
        "is_packed": int(cursors.is_packed),
        "tokens": cursors.tokens,
        "slots": cursors.slots,
    }


def counted(mix: Mix, pieces: int) -> int:
    """The number of warps or blocks that a call is split into, if a grid can count them."""
    if pieces > MAX_COUNT:
        expected = f"a shape that splits into at most {MAX_COUNT} pieces of work"
        raise ArgumentError(f"{mix.result.pointer.name}: expected {expected}; got {mix.result.shape}")
    return pieces
