"""What all the operations share. They only shape the result and name a kernel, whose contract does the checks."""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from ..errors import ArgumentError
from ..kernels import registry
from ..launcher import Launcher
from . import kinds

Array = TypeVar("Array", bound=Any)
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

OPERATIONS: dict[str, Callable[..., Any]] = {}
SHAPES_ONLY = ContextVar("SHAPES_ONLY", default=False)  # while torch traces, results are made and nothing is launched


def operation(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    arrays = [name for name in names if function.__annotations__[name] in (Array, Array | None)]

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        given = dict(zip(names, args, strict=False)) | kwargs
        try:
            for name in arrays:
                if name in given and (given[name] is not None or function.__annotations__[name] is Array):
                    _require_array(name, given[name])
            return kinds.returned(given.get(arrays[0]), function(*args, **kwargs))
        except ArgumentError as error:
            raise ArgumentError(f"ops.{function.__name__}: {error}") from None

    OPERATIONS[function.__name__] = checked
    return checked


def _require_array(name: str, value: Any) -> None:
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        raise ArgumentError(f"{name}: expected an array; got {type(value).__name__}")
    if not kinds.is_tensor(value):
        return
    torch = sys.modules["torch"]
    if value.layout != torch.strided:
        raise ArgumentError(f"{name}: expected a dense tensor; got one of layout {value.layout}")
    # An operator is handed its tensors without their tangents, so only the level shows forward mode.
    if (value.requires_grad and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0:
        raise ArgumentError(f"{name}: expected no need for a gradient, since there is none; use torch.no_grad()")


def run(pattern: str, like: Any, *args: Any, **kwargs: Any) -> None:
    """Runs the kernel whose name is `pattern` with the dtype of `like` in its braces."""
    launcher = _launcher(pattern, kinds.dtype_of(like))
    if not SHAPES_ONLY.get():
        launcher.run(*args, **kwargs)


@functools.cache
def _launcher(pattern: str, dtype: str) -> Launcher:
    """{sums} is the dtype as the kernels that sum in f32 name it: f32, but bf16_f32."""
    names = {
        each: pattern.format(each, sums=f"{each}_f32" if "16" in each else each)
        for each in ("f16", "bf16", "f32", "f64")
    }
    if "{" not in pattern or names.get(dtype) in registry.kernels():
        return Launcher(names.get(dtype, pattern))
    known = [each for each, name in names.items() if name in registry.kernels()]
    raise ArgumentError(f"expected dtype {' or '.join(known)}; got {dtype}")


def shape_of(name: str, array: Any, axes: str) -> tuple[int, ...]:
    """`axes` names them, for the message. A leading "..." stands for any number."""
    count, shape = len(axes.replace("...,", "").split(",")), tuple(array.shape)
    if len(shape) < count or (len(shape) > count and "..." not in axes):
        raise ArgumentError(f"{name}: expected shape [{axes}]; got {list(shape)}")
    return shape


def zeros(like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    result = kinds.empty(like, shape, dtype)
    run("fill", result, result, 0)
    return result
