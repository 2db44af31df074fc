"""A QuantizedWeight as PyTorch's operators can take it: a tensor of its bytes, and a text that says how they lie.

Only `torch_ops` imports this. torch.compile cannot make either while it traces, so each weight gets both beforehand.
"""

import json
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import torch

from ..array import to_device
from ..errors import ArgumentError
from ..kernels.packed.packing import Packing
from .weight import QuantizedWeight, for_each_weight

_BY_ADDRESS: WeakValueDictionary[int, QuantizedWeight] = WeakValueDictionary()


@lru_cache(maxsize=1024)
def packing_of(text: str) -> Packing:
    *fields, levels = (tuple(each) if isinstance(each, list) else each for each in json.loads(text))
    return Packing._make([*fields, bytes.fromhex(str(levels))])


def weight_in(tensor: Any, text: str) -> QuantizedWeight:
    """The one that the tensor shows, or else a new one, since a tracer may have copied it."""
    known, packing = _BY_ADDRESS.get(tensor.data_ptr()), packing_of(text)
    if known and known._packing == packing:
        return known
    if (tensor.dtype, tensor.shape) != (torch.uint8, (packing.nbytes,)):
        raise ArgumentError(f"expected the {packing.nbytes} bytes of a QuantizedWeight; got shape {list(tensor.shape)}")
    return QuantizedWeight(to_device(tensor), packing)


def _expose(weight: QuantizedWeight) -> None:
    if weight.device.place == "emulator" or torch.cuda.is_available():
        tensor, (*fields, levels) = torch.from_dlpack(weight._memory), weight._packing
        torch._dynamo.mark_static_address(tensor, guard=False)  # or each replay of a CUDA graph would copy it
        weight._for_torch = tensor, json.dumps([*fields, levels.hex()])
        _BY_ADDRESS[tensor.data_ptr()] = weight


for_each_weight(_expose)
