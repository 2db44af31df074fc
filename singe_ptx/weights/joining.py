"""`concat` and `stack`."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..kernels.packed.loading import join_step
from ..kernels.packed.packing import PANEL, Packed
from .eight_bit import BY_BLOCK, BY_PANEL, Room, by_panel
from .memory import allocate, check_shape, launch, naming
from .weight import QuantizedWeight

_Corner = tuple[int, int]  # a part's first expert, and its first row


def concat(weights: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """Joins layers of one format along their outputs, as for q, k and v, or for gate and up."""
    with naming("concat"):
        parts = _alike(weights, lambda shape: (*shape[:-2], shape[-1]), "but for its outputs")
        *starts, rows = accumulate((part.shape[-2] for part in parts), initial=0)
        check_shape("weights", shape := (*parts[0].shape[:-2], rows, parts[0].shape[-1]))
    return _joined(parts, shape, [(0, row) for row in starts])


def stack(weights: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """Makes layers of one format and shape the experts (E, N, K) of `moe_layer`."""
    with naming("stack"):
        parts = _alike(weights, lambda shape: shape, "in every axis")
        if len(parts[0].shape) > 2:
            raise ArgumentError(f"weights: expected layers of shape (N, K); got shape {parts[0].shape}")
        check_shape("weights", shape := (len(parts), *parts[0].shape))
    return _joined(parts, shape, [(expert, 0) for expert in range(len(parts))])


def _alike(weights: Any, kept_axes: Any, where: str) -> list[QuantizedWeight]:
    if not isinstance(weights, Iterable) or not (parts := list(weights)):
        raise ArgumentError(f"weights: expected a list of at least one QuantizedWeight; got {type(weights).__name__}")
    for number, part in enumerate(parts):
        if not isinstance(part, QuantizedWeight):
            raise ArgumentError(f"weights[{number}]: expected a QuantizedWeight; got {type(part).__name__}")
    first, columns = parts[0], _columns(parts[0])
    for number, part in enumerate(parts[1:], 1):
        name = f"weights[{number}]"
        if part.device.place != first.device.place:
            raise ArgumentError(f"{name}: expected a layer on {first.device.place}; got one on {part.device.place}")
        if kept_axes(part.shape) != kept_axes(first.shape):
            raise ArgumentError(f"{name}: expected the first one's shape {first.shape} {where}; got {part.shape}")
        if _columns(part) != columns:
            raise ArgumentError(f"{name}: expected the first one's g_idx, since both read one input; got another")
        if _format(part) != _format(first) or part._packing.levels != first._packing.levels:
            got = "other levels" if _format(part) == _format(first) else _format(part)
            raise ArgumentError(f"{name}: expected the first one's format, {_format(first)}; got {got}")
    return parts


def _columns(weight: QuantizedWeight) -> bytes:
    packing = weight._packing
    return weight._memory[packing.tail_offset :].numpy().tobytes() if packing.is_sorted else b""


def _format(weight: QuantizedWeight) -> str:
    packing = weight._packing
    return "fp8" if packing.is_fp8 else f"{packing.format} with an {packing.scales} scale for each {packing.block[1]}"


def _joined(parts: list[QuantizedWeight], shape: tuple[int, ...], corners: list[_Corner]) -> QuantizedWeight:
    first, device = parts[0], parts[0].device
    if first._packing.is_fp8:
        return _joined_fp8(parts, shape, corners)
    packing = first._packing._replace(shape=shape, has_zeros=any(part._packing.has_zeros for part in parts))
    memory, whole = allocate(packing, device), Packed("whole", packing)
    if packing.is_sorted:
        memory[packing.tail_offset :].copy_from(first._memory[first._packing.tail_offset :])
    for part, corner in zip(parts, corners, strict=True):
        step = join_step(Packed("part", part._packing), whole, *corner, device.traits)
        launch(device, [step], part=part._memory, whole=memory)
    return QuantizedWeight(memory, packing)


def _joined_fp8(parts: list[QuantizedWeight], shape: tuple[int, ...], corners: list[_Corner]) -> QuantizedWeight:
    """Where the parts' blocks do not make up the whole's, each row gets scales of its own."""
    block, *others = {part._packing.block for part in parts}
    if others or (block == BY_BLOCK and any(row % PANEL for _, row in corners)):
        block = BY_PANEL
    whole = Room.new(shape, block, parts[0].device)
    for part, (expert, row) in zip(parts, corners, strict=True):
        packing, _, codes, stored_scales = Room.of(part._packing, part._memory)
        scales, experts = stored_scales.numpy(), slice(expert, expert + packing.experts)
        scales = scales if packing.block == block else np.array(by_panel(scales, packing.block, packing.shape))
        whole.codes[experts, row : row + packing.rows].copy_from(codes)
        whole.scales[experts, row // block[0] : row // block[0] + scales.shape[1]].copy_from(scales)
    return whole.filled()
