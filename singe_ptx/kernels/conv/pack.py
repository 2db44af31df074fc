"""The transposed copies of images and weights that the implicit products read."""

from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import SPARE_SCRATCH_BYTES, Plan, Pointer, Step, Variant
from .inference import Batched
from .problem import Convolution

_PACKED_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "split": 6}
_WARPS = 4
_MAX_BYTES = 2**35  # so that the warps can be numbered in 31 bits


class Packing(NamedTuple):
    """Each of images x groups matrices of rows x columns becomes columns x pitch, of the type `packed`."""

    name: str
    source: Batched
    dtype: str
    packed: str
    images: int
    groups: int
    rows: int
    columns: int

    @classmethod
    def of_images(cls, conv: Convolution, packed: str) -> "Packing":
        return cls("input", conv.input, conv.dtype, packed, conv.batch, conv.groups, conv.group_in, conv.input_pixels)

    @classmethod
    def of_weights(cls, conv: Convolution, packed: str) -> "Packing":
        return cls("weight", conv.weight, conv.dtype, packed, 1, conv.groups, conv.group_out, conv.reduction)

    @property
    def pitch(self) -> int:
        # Weights fill whole boxes, since TMA is slow at supplying zeros. Images are too large to pad so far.
        return round_up(self.rows, 64 if self.name == "weight" else 16)

    @property
    def nbytes(self) -> int:
        return self.images * self.groups * self.columns * self.pitch * _PACKED_BYTES[self.packed]

    def add_to(self, plan: Plan, traits: Traits) -> Pointer:
        vectors = (8, 4, 1) if self.packed in ("f16", "bf16") else (4, 1)
        vector = next(count for count in vectors if self.source.is_aligned(count, self.columns))
        warp_rows, warp_columns = (16, 64) if vector == 1 else (64, 4 * vector)
        down, across = cdiv(self.pitch, warp_rows), cdiv(self.columns, warp_columns)
        warps = self.images * self.groups * down * across
        packed = plan.reserve(self.nbytes)
        step = Step(
            Variant.of("conv/pack.ptx", traits, T=self.dtype, PACKED=self.packed, VECTOR=vector),
            grid=cdiv(warps, _WARPS),
            block=32 * _WARPS,
            arguments={
                "packed": packed,
                "source": Pointer(self.name),
                "image_bytes": self.source.batch_bytes,
                "rows": self.rows,
                "columns": self.columns,
                "pitch": self.pitch,
                "warps": warps,
                **divisors(warps_across=across, warps_down=down, groups=self.groups),
            },
            why=f"the product reads {self.name} with its channels last",
            spreads=True,
        )
        plan.steps.append(step)
        return packed


def fit_in_scratch(conv: Convolution, *pieces: int) -> bool:
    images = conv.batch if conv.input.batch_stride >= conv.groups * conv.group_in * conv.input_pixels else 1
    read = images * conv.groups * conv.group_in * conv.input_pixels + conv.channels_out * conv.reduction
    allowed = read * conv.input.itemsize + conv.output_count * conv.out.itemsize + SPARE_SCRATCH_BYTES
    return sum(round_up(nbytes, 256) for nbytes in pieces) <= min(allowed, _MAX_BYTES)
