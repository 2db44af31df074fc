"""A layer of 4-bit codes as its checkpoint has it, and its packing."""

from math import gcd
from typing import Any, NamedTuple

import numpy as np

from ..arguments.readers import read_array
from ..array import to_device
from ..devices.protocol import Device
from ..kernels.arithmetic import cdiv
from ..kernels.packed.loading import Source, pack_step
from ..kernels.packed.packing import CHUNK, PANEL, Packing
from .memory import allocate, launch, on_device
from .weight import QuantizedWeight


class FourBit(NamedTuple):
    format: str
    shape: tuple[int, ...]
    source: Source
    arrays: dict[str, Any]  # by the names that ptx/packing/pack.ptx gives them
    groups: np.ndarray | None = None  # of each column, unless they are in order
    levels: bytes = b""

    def packed(self, device: Device, is_interleaved: bool = False) -> QuantizedWeight:
        source, width = self.source._replace(is_interleaved=is_interleaved), self.shape[-1]
        scales = "e8m0" if self.format == "e2m1" else read_array(self.arrays["scales"]).layout.dtype
        block = PANEL if source.group_count == 1 and scales != "e8m0" else gcd(source.group, PANEL)
        scales, has_zeros = "f32" if source.nested else scales, source.zeros is not None
        packing = Packing(
            self.format, self.shape, cdiv(width, PANEL), scales, (1, block), has_zeros, False, self.levels
        )
        arrays = {name: on_device(array, device) for name, array in self.arrays.items()}
        if self.groups is None:
            memory = allocate(packing, device)
        else:
            packing, columns, groups = _sorted(packing, self.groups)
            memory = allocate(packing, device)
            memory[packing.tail_offset :].copy_from(columns.view(np.uint8))
            arrays["groups"], source = to_device(groups, device), source._replace(has_groups=True)
        launch(device, [pack_step(source, packing, device.traits)], packed=memory, **arrays)
        return QuantizedWeight(memory, packing)


def _sorted(packing: Packing, groups: np.ndarray) -> tuple[Packing, np.ndarray, np.ndarray]:
    """With each group's columns side by side, in whole blocks: the packing, its columns, and each chunk's group.

    Padding is -1 in both tables.
    """
    counts = np.bincount(groups)

    def padded(block: int) -> np.ndarray:
        return counts + -counts % block

    def with_block(block: int) -> Packing:
        return packing._replace(panels=cdiv(int(padded(block).sum()), PANEL), block=(1, block), is_sorted=True)

    packing = min(map(with_block, (PANEL, 2 * CHUNK, CHUNK)), key=lambda each: each.panels * each.strip_bytes)
    lengths, order = padded(packing.block[1]), np.argsort(groups, kind="stable")
    padding_before = np.cumsum(lengths - counts) - (lengths - counts)
    columns, of_chunks = np.full(packing.width, -1, np.int32), np.full(packing.width // CHUNK, -1, np.int32)
    columns[np.arange(len(order)) + padding_before[groups[order]]] = order
    of_chunks[: lengths.sum() // CHUNK] = np.repeat(np.arange(len(counts)), lengths // CHUNK)
    return packing, columns, of_chunks
