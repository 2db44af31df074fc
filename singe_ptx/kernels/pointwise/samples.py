"""Calls that between them give each constant of ptx/pointwise/map.ptx every value that the planner can."""

from ...arguments.layout import Layout
from ...dtypes import FLOAT, HALF, INDEX
from ..activations import ACTIVATIONS
from ..signature import Samples

_SHAPE = (4, 128, 4096)
_ODD_SHAPE = (4, 128, 333)


def _of(dtype: str, shape: tuple[int, ...] = _SHAPE) -> Layout:
    return Layout.compact(dtype, *shape)


def elementwise(names: tuple[str, ...], dtype: str, every_width: bool) -> Samples:
    for count in (2**24, 2**20, 1001, 1002, 1004) if every_width else (2**24,):
        yield dict.fromkeys(names, _of(dtype, (count,)))


def broadcast(dtype: str, every_layout: bool) -> Samples:
    shapes = [(_SHAPE, (4, 1, 4096)), (_SHAPE, (128, 1)), ((128, 1), _SHAPE), ((2, 1) * 4, (1, 3) * 4)]
    for a, b in shapes if every_layout else shapes[:1]:
        out = tuple(map(max, a, b)) if len(a) == len(b) else _SHAPE
        yield {"a": _of(dtype, a), "b": _of(dtype, b), "out": _of(dtype, out)}


def combine() -> Samples:
    for source, output in zip(FLOAT, ("f16", "f32", "bf16"), strict=True):
        yield {"input": _of(source, _SHAPE[-1:]), "output": _of(output)}


def combine_activated(every_activation: bool) -> Samples:
    for i in range(len(ACTIVATIONS)) if every_activation else (4,):
        acts = {name: ACTIVATIONS[i - shift] for shift, name in enumerate(("act_x", "act_y", "act_out"))}
        yield {"input": _of("f16"), "output": _of("f16"), **acts}


def activate() -> Samples:
    for i, act in enumerate(ACTIVATIONS[1:]):
        yield {"x": _of(FLOAT[i % 3]), "act": act}


def in_place() -> Samples:
    yield {"x": _of("f16")}
    yield {"x": _of("f32", _ODD_SHAPE)}


def blend() -> Samples:
    yield {"factor": _of("f32", (4,)), "input": _of("f16"), "output": _of("f16")}


def lerp() -> Samples:
    for dtype in FLOAT:
        yield {"input": _of("f16"), "output": _of("f16"), "factor": _of(dtype, _SHAPE[-1:])}
    # With one channel, the tokens are the axis along which units lie.
    full, repeating = _of("f16", (4, 128, 1)), Layout("f16", (4, 128, 1), (1, 0, 1))
    for source, reversed in ((full, False), (repeating, False), (repeating, True)):
        yield {"input": source, "output": full, "factor": repeating, "reversed": reversed}


def gated() -> Samples:
    for dtype, act in ("bf16", "silu"), ("f16", "gelu_tanh"):
        yield {"input": _of(dtype, (512, 28672)), "output": _of(dtype, (512, 14336)), "act": act}


def views(operation: str) -> Samples:
    """With numbers and masks, which no public kernel takes."""
    if operation == "sub":
        yield from ({"out": _of("bf16"), operand: _of("bf16")} for operand in "ab")
    if operation == "mul":
        for dtype, shape in ("f16", _SHAPE), ("f32", (1002,)), ("f32", (1001,)):
            yield {"out": _of(dtype, shape), "a": _of(dtype, shape), "b": _of("bool", shape)}
    if operation == "copy":
        yield {"out": _of("f32"), "a": _of("bool")}


def embed() -> Samples:
    for table, output, index, shape in zip((*HALF, "f16"), FLOAT, INDEX, (_SHAPE, _ODD_SHAPE, _SHAPE), strict=True):
        tokens = _of(index, shape[:2])
        yield {"tokens": tokens, "input": _of(table, (65536, shape[2])), "output": _of(output, shape)}


def conversion(source_shape: tuple[int, ...] = _SHAPE) -> Samples:
    for source, output in (("f32", "f16"), ("f16", "f16")):
        yield {"input": _of(source, source_shape), "output": _of(output)}


def transposition() -> Samples:
    return conversion((_SHAPE[1], _SHAPE[0], _SHAPE[2]))


def tiling() -> Samples:
    return conversion((1, 3, _SHAPE[2]))


def copy(**batches: int) -> Samples:
    for dtype, shape in (("f32", _SHAPE), ("u8", (3, 5, 7))):
        yield {"source": _of(dtype, shape), "destination": _of(dtype, shape), **batches}


def fill() -> Samples:
    yield {"x": _of("f16")}
    for dtype in ("u8", "f16", "i32", "f64"):
        yield {"x": _of(dtype, (1001,))}
    yield {"x": Layout("f16", (2,) * 12, tuple(3**axis for axis in reversed(range(12))))}  # no axes merge
