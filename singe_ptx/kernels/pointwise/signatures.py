"""The names and parameters of the elementwise, broadcast, lookup and copy kernels."""

from collections.abc import Callable
from functools import partial

from ...dtypes import ANY, FLOAT, INDEX
from ..activations import ACTIVATIONS
from ..call import Call
from ..signature import REQUIRED, Array, Kernel, Samples, Scalar
from . import dense, samples, tensor
from .plan import plan_map
from .problem import Map

_BINARY = {"add": "a + b", "sub": "a - b", "mul": "a * b", "div": "a / b"}
_OPERATIONS = {**_BINARY, "scale": "a * scale", "neg": "-a", "sqrt": "sqrt(a)"}
_FUNCTIONS = ("relu", "exp", "log", "tanh", "sigmoid", "silu", "gelu")


def _kernel(
    name: str,
    summary: str,
    parameters: tuple[Array | Scalar, ...],
    describe: Callable[[Call], Map],
    calls: Callable[[], Samples],
) -> Kernel:
    return Kernel(name, summary, parameters, describe, plan_map, calls)


def _dense_arrays(inputs: tuple[str, ...], dtype: str) -> tuple[Array, ...]:
    return *(Array(name, (dtype,)) for name in inputs), Array("out", (dtype,), "out", inputs)


def _elementwise(name: str, dtype: str) -> Kernel:
    inputs = ("a", "b") if name in _BINARY else ("a",)
    scalars = (Scalar("scale", "f32", REQUIRED),) if name == "scale" else ()
    return _kernel(
        f"{name}_{dtype}",
        f"out = {_OPERATIONS.get(name, f'{name}(a)')}, for each of n elements",
        (*_dense_arrays(inputs, dtype), *scalars, Scalar("n", "u64")),
        partial(dense.describe_elementwise, *((name, "none") if name in _OPERATIONS else ("none", name))),
        partial(samples.elementwise, (*inputs, "out"), dtype, name == "add"),
    )


def _broadcast(name: str, dtype: str) -> Kernel:
    return _kernel(
        f"broadcast_{name}_{dtype}",
        f"out = {_BINARY[name]}, under NumPy's broadcasting",
        _dense_arrays(("a", "b"), dtype),
        partial(dense.describe_broadcast, name),
        partial(samples.broadcast, dtype, name == "add"),
    )


def _activation(name: str) -> Scalar:
    return Scalar(name, "str", "none", ACTIVATIONS)


_INPUT, _X = Array("input", FLOAT), Array("x", FLOAT, "inout")
_UPDATED, _WRITTEN = Array("output", FLOAT, "inout", ("input",)), Array("output", FLOAT, "out")


def _combinations(name: str, sign: str) -> tuple[Kernel, Kernel]:
    describe = partial(tensor.describe_combine, name)
    return (
        _kernel(name, f"output = input {sign} output; input broadcasts", (_INPUT, _UPDATED), describe, samples.combine),
        _kernel(
            f"{name}_activate",
            f"output = act_out(act_x(input) {sign} act_y(output)); input broadcasts",
            (_INPUT, _UPDATED, *map(_activation, ("act_x", "act_y", "act_out"))),
            describe,
            partial(samples.combine_activated, name == "add"),
        ),
    )


KERNELS = [
    *(_elementwise(name, dtype) for name in (*_OPERATIONS, *_FUNCTIONS) for dtype in FLOAT),
    *(_broadcast(name, dtype) for name in _BINARY for dtype in FLOAT),
    *_combinations("add", "+"),
    *_combinations("mul", "*"),
    _kernel("activate", "x = act(x)", (_X, _activation("act")), tensor.describe_activate, samples.activate),
    _kernel(
        "affine",
        "x = scale * x + bias",
        (_X, Scalar("scale", "f32", REQUIRED), Scalar("bias", "f32", REQUIRED)),
        tensor.describe_affine,
        samples.in_place,
    ),
    _kernel(
        "blend",
        "output = factor[0] * input + factor[1] * output",
        (Array("factor", ("f32",)), _INPUT, _UPDATED),
        tensor.describe_blend,
        samples.blend,
    ),
    _kernel(
        "lerp",
        "output = (1 - factor) * input + factor * output, or with the weights reversed; factor broadcasts",
        (_INPUT, _UPDATED, Array("factor", FLOAT), Scalar("reversed", "bool", False)),
        tensor.describe_lerp,
        samples.lerp,
    ),
    _kernel(
        "gated_activation",
        "output = act(the first half of each row of input) * the second half",
        (_INPUT, _WRITTEN, Scalar("act", "str", "silu", ACTIVATIONS, keyword_only=True)),
        tensor.describe_gated,
        samples.gated,
    ),
    _kernel(
        "embed",
        "output[b, t] = input[tokens[b, t]], or zeros where there is no such row",
        (Array("tokens", INDEX), Array("input", FLOAT), _WRITTEN),
        tensor.describe_embed,
        samples.embed,
    ),
    _kernel("blit", "output = input", (_INPUT, _WRITTEN), tensor.describe_blit, samples.conversion),
    _kernel(
        "broadcast",
        "output[b, t] = input[b mod B', t mod T']",
        (_INPUT, _WRITTEN),
        tensor.describe_tiling,
        samples.tiling,
    ),
    _kernel(
        "transpose", "output[t, b] = input[b, t]", (_INPUT, _WRITTEN), tensor.describe_transpose, samples.transposition
    ),
    _kernel(
        "copy_tensor",
        "destination = source, bit for bit",
        (Array("source", ANY), Array("destination", ANY, "out")),
        tensor.describe_copy,
        samples.copy,
    ),
    _kernel(
        "copy_tensor_batch",
        "destination[destination_batch] = source[source_batch], bit for bit",
        (
            Array("source", ANY),
            Array("destination", ANY, "inout", ("source",)),
            Scalar("source_batch", "i32", REQUIRED),
            Scalar("destination_batch", "i32", REQUIRED),
        ),
        tensor.describe_copy_batch,
        partial(samples.copy, source_batch=0, destination_batch=1),
    ),
    _kernel(
        "fill",
        "every element of x = value",
        (Array("x", ANY, "out"), Scalar("value", "element", REQUIRED, element_of="x")),
        tensor.describe_fill,
        samples.fill,
    ),
]


def _of_views(name: str) -> Kernel:
    if name in _BINARY:
        inputs = [Array(each, (*FLOAT, "bool"), default=None, number="f32") for each in "ab"]
    else:
        inputs = [Array("a", (*FLOAT, "bool") if name == "copy" else FLOAT)]
    return _kernel(
        f"{name}_of_views",
        f"out = {_OPERATIONS.get(name, f'{name}(a)')}",
        (Array("out", FLOAT, "out", ("a", "b")), *inputs),
        partial(dense.describe_views, *(("none", name) if name in _FUNCTIONS else (name, "none"))),
        partial(samples.views, name),
    )


# For `ops`, which reads any view in place and takes numbers and masks. These have no public name.
OF_VIEWS = {name: _of_views(name) for name in (*_BINARY, "neg", "sqrt", *_FUNCTIONS, "copy")}
