"""What is particular to PyTorch's tensors. Nothing here imports torch: a tensor's existence shows that it is loaded."""

import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .. import devices
from ..dtypes import short_name
from ..errors import ArgumentError
from .operand import Operand, layout_at

# The types whose repeated calls may be recognised. A subclass may be anything, so it is read afresh each time.
PLAIN_TYPES: set[type] = set()


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@cache
def torch_stream(index: int) -> Callable[[], int]:
    """Reads torch's current stream on a GPU. The private call costs a twentieth of the public one."""
    torch = sys.modules["torch"]
    if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return partial(raw_stream, index)
    return lambda: torch.cuda.current_stream(index).cuda_stream


def is_watched() -> bool:
    """Whether a tracer, or any other mode that sees torch's operators, may be active."""
    torch = sys.modules["torch"]
    return torch.utils._python_dispatch.is_in_torch_dispatch_mode() or torch._C._is_tracing()


def _is_traced() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(sys.modules["torch"]._C._is_tracing() or (proxies and proxies.get_proxy_mode()))


def read_tensor(tensor: Any) -> Operand:
    if not PLAIN_TYPES:
        torch = sys.modules["torch"]
        PLAIN_TYPES.update((torch.Tensor, torch.nn.Parameter))
    index = tensor.get_device()
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ArgumentError(f"expected a CUDA or CPU tensor; got one on {tensor.device}")
    if tensor.is_neg():
        raise ArgumentError("expected a tensor whose memory holds its values; got a lazily negated one")
    if is_watched() and _is_traced():
        raise ArgumentError("expected no tracing, which would leave this launch out; trace singe_ptx.torch_ops instead")
    dtype, shape, strides = short_name(tensor.dtype), tensor.shape, tensor.stride()
    address = _address(tensor) if 0 not in shape else 0
    operand = Operand(address, layout_at(address, dtype, shape, strides), None, tensor)
    if address:
        needed = (tensor.storage_offset() + operand.layout.span) * operand.layout.itemsize
        if needed > (held := tensor.untyped_storage().nbytes()):
            expected = f"storage of {needed} bytes, for shape {tuple(shape)}"
            raise ArgumentError(f"expected {expected}; got a tensor whose storage was resized to {held}")
    if tensor.requires_grad:
        operand.read_only = "the tensor requires grad, and a kernel's writes are invisible to autograd"
    if index >= 0:
        operand.device, operand.current_stream = devices.gpu(index), torch_stream(index)
    return operand


def _address(tensor: Any) -> int:
    """A tensor with no memory does not say so: its address is its offset from a null pointer."""
    if type(tensor) in PLAIN_TYPES:
        address = tensor.data_ptr()
    else:
        with warnings.catch_warnings(action="ignore"):  # a fake tensor warns of being asked
            address = tensor.data_ptr()
    if address > tensor.storage_offset() * tensor.element_size():
        return address
    advice = (
        "pass its to_local()"
        if hasattr(tensor, "to_local")
        else "its storage was freed, or it stands in for another while torch traces, as only singe_ptx.torch_ops allows"
    )
    raise ArgumentError(f"expected a tensor with memory; got a {type(tensor).__name__} with none: {advice}")
