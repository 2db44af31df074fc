"""Making arrays of the caller's kind: NumPy, torch, CuPy, JAX or `DeviceArray`."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .. import array
from ..arguments.layout import Layout
from ..arguments.readers import read_array
from ..arguments.tensors import is_tensor, is_watched
from ..array import DeviceArray
from ..dtypes import LONG_NAMES, NUMPY, short_name
from ..errors import ArgumentError


def is_from(value: Any, library: str, class_name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, class_name))


def require_no_gradient(value: Any) -> None:
    if is_tensor(value):
        torch = sys.modules["torch"]
        # An operator is handed its tensors without their tangents, so only the level shows forward mode.
        if (value.requires_grad and torch.is_grad_enabled()) or torch.autograd.forward_ad._current_level >= 0:
            raise ArgumentError("expected no need for a gradient, since there is none; use torch.no_grad()")


def note_update(value: Any) -> None:
    """Lets autograd know that a tensor which it may have saved has changed."""
    if is_tensor(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def layouts_without_memory(tensors: dict[str, Any]) -> dict[str, Layout]:
    """Of fake or meta tensors. torch comes this way if even one is on the meta device, and launches nothing."""
    first, *_ = tensors
    for name, tensor in tensors.items():
        if tensor.is_meta != tensors[first].is_meta:
            expected = f"a tensor on {tensors[first].device}, like {first}"
            raise ArgumentError(f"{name}: expected {expected}; got one on {tensor.device}")
    return {name: Layout(short_name(each.dtype), tuple(each.shape), each.stride()) for name, each in tensors.items()}


def maker(like: Any, layout: Layout) -> Callable[[], Any]:
    """Makes arrays where `like` is. A JAX array cannot be written, so it gets ours, for `returned` to hand over."""
    if is_tensor(like):
        torch = sys.modules["torch"]
        dtype = getattr(torch, LONG_NAMES[layout.dtype])
        plain = partial(torch.empty_strided, layout.shape, layout.strides, dtype=dtype, device=like.device)
        if not (like.is_cuda and (quick := _quick_empty())) or is_watched():
            return plain
        index, current, arguments = like.get_device(), torch._C._cuda_getDevice, (layout.shape, layout.strides, dtype)
        return lambda: quick(*arguments) if current() == index else plain()
    return partial(_empty, like, layout)


@cache
def _quick_empty() -> Callable[..., Any] | None:
    """What the code of torch.compile allocates with, on the current GPU. It takes half the time, but is private."""
    return getattr(sys.modules["torch"]._C._dynamo.guards, "_empty_strided_cuda", None)


def _empty(like: Any, layout: Layout) -> Any:
    order = sorted(range(layout.rank), key=lambda axis: -layout.strides[axis]) if layout.size else range(layout.rank)
    shape, dtype = [layout.shape[axis] for axis in order], NUMPY[layout.dtype]
    if is_from(like, "cupy", "ndarray"):
        with like.device:
            stored = sys.modules["cupy"].empty(shape, dtype)
    else:
        device = read_array(like).device
        stored = array.empty(shape, dtype, device) if device else np.empty(shape, dtype)
    return stored if layout.is_compact else stored.transpose([order.index(axis) for axis in range(layout.rank)])


def returned(like: Any, result: Any) -> Any:
    if not is_from(like, "jax", "Array"):
        return result
    jax = sys.modules["jax"]
    return jax.dlpack.from_dlpack(result) if isinstance(result, DeviceArray) else jax.device_put(result, like.device)
