"""The arrays of a block's shared memory, or of a thread's local memory, with gaps that no access may touch."""

import numpy as np


class Segment:
    def __init__(self, start: int, gap: int) -> None:
        self.end, self._gap = start, gap
        self.arrays: list[tuple[str, int, int]] = []  # name, offset and size
        self._room = np.zeros(2048, np.int32)

    def add(self, name: str, nbytes: int, alignment: int) -> int:
        offset = -(-self.end // alignment) * alignment
        self.add_at(name, offset, nbytes)
        self.end = offset + nbytes + self._gap
        return offset

    def add_at(self, name: str, offset: int, nbytes: int) -> None:
        self.arrays.append((name, offset, nbytes))
        if (needed := offset + nbytes + self._gap + 128) > len(self._room):
            self._room = np.pad(self._room, (0, 2 * needed - len(self._room)))
        self._room[offset : offset + nbytes] = np.arange(nbytes, 0, -1)

    def room(self) -> np.ndarray:
        """For each offset, how many bytes its array has from there on. The last entry is 0."""
        return self._room[: -(-(self.end + 1) // 128) * 128]

    def why_outside(self, offset: int, nbytes: int, space: str) -> str:
        if not self.arrays:
            return f"the kernel has no {space} memory"
        name, start, size = min(self.arrays, key=lambda array: max(array[1] - offset, offset - array[1] - array[2]))
        return f"{nbytes} bytes at offset {offset - start} lie outside the {space} array {name} of {size} bytes"
