"""The plan for a convolution as a matrix product on Hopper."""

from dataclasses import replace
from typing import NamedTuple

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..plan import Plan, Pointer, Step, TensorMap, Variant
from . import arguments
from .arguments import geometry
from .pack import Packing, fit_in_scratch
from .problem import SMALL, Axis, Convolution

_PIECES = (32, 64, 96, 112, 120, 128)
_MAX_BOX_SIDE, _MAX_TMA_STEP = 256, 8
_ROUND_STAGES = 32

# Cycles of a stage's products and of the epilogue for each pixel of a piece, and of a stage as such; the L2's speed.
_PRODUCT_CYCLES, _EPILOGUE_CYCLES, _STAGE_CYCLES, _BYTES_PER_CYCLE = 8, 32, 32, 48


class _Pieces(NamedTuple):
    """How the output's pixels are cut into pieces of images x height x width, each at most `size` pixels."""

    size: int
    images: int
    height: int
    width: int

    @classmethod
    def of(cls, conv: Convolution, size: int) -> "_Pieces":
        rows, columns = conv.height, conv.width
        most = min(size, _MAX_BOX_SIDE // columns.stride // 4 * 4)
        if columns.output > most:
            return cls(size, 1, 1, most)
        height = min(size // columns.output, rows.output, _MAX_BOX_SIDE // rows.stride)
        images = min(size // conv.output_pixels, conv.batch) if height == rows.output else 1
        return cls(size, images, height, columns.output)

    def counts(self, conv: Convolution) -> tuple[int, int, int]:
        return cdiv(conv.batch, self.images), cdiv(conv.height.output, self.height), cdiv(conv.width.output, self.width)

    def pairs(self, conv: Convolution) -> int:
        deep, down, across = self.counts(conv)
        return cdiv(deep * down * across, 2)

    def store_vector(self, conv: Convolution) -> int:
        runs = (self.width, conv.width.output) if self.width < conv.width.output else (self.width * self.height,)
        return 4 if conv.out.is_aligned(4, conv.output_pixels, *runs) else 1


def _flattened(conv: Convolution) -> Convolution:
    """Without shifts, an image is as good as one long row, which is easier to cut up."""
    if not (conv.height.is_identity and conv.width.is_identity):
        return conv
    return replace(conv, height=Axis(), width=Axis(conv.input_pixels, conv.input_pixels))


def _reads_in_place(conv: Convolution) -> bool:
    """TMA can start a box only at a multiple of 16 bytes along its rows, which rules out shifted taps."""
    is_unshifted = conv.height == Axis() and conv.width.is_identity and conv.width.input >= 64
    has_own_images = conv.batch == 1 or conv.input.batch_stride >= conv.groups * conv.group_in * conv.input_pixels
    return is_unshifted and has_own_images and conv.dtype != "f32" and conv.input.is_aligned(8, conv.width.input)


def _image_map(conv: Convolution, pieces: _Pieces, packing: Packing, packed: Pointer, planes: int) -> TensorMap:
    rows, columns, pixel = conv.height, conv.width, 2 * packing.pitch
    plane = pixel * conv.input_pixels
    shape = (packing.pitch, columns.input, rows.input, conv.groups * planes, conv.batch)
    strides = (pixel, pixel * columns.input, plane, plane * conv.groups * planes)
    steps = (1, columns.stride, rows.stride, 1, 1)
    box = (64, pieces.width * columns.stride, pieces.height * rows.stride, 1, pieces.images)
    return TensorMap(packed, TensorShape(2, shape, strides, box, 128, steps))


def _in_place_map(conv: Convolution) -> TensorMap:
    row = 2 * conv.input_pixels
    group = row * conv.group_in
    shape = (conv.input_pixels, conv.group_in, 1, conv.groups, conv.batch)
    strides = (row, group, group, conv.input.batch_bytes or group * conv.groups)
    return TensorMap(Pointer("input"), TensorShape(2, shape, strides, (64, 64, 1, 1, 1), 128))


def _weight_map(conv: Convolution, packing: Packing, packed: Pointer, planes: int) -> TensorMap:
    tap = 2 * packing.pitch
    shape = (packing.pitch, conv.taps, conv.group_in, conv.groups * planes)
    return TensorMap(packed, TensorShape(2, shape, (tap, tap * conv.taps, tap * conv.reduction), (64, 1, 64, 1), 128))


def plan_wgmma(conv: Convolution, traits: Traits) -> Plan | None:
    """None if the kernel cannot take the problem."""
    conv = _flattened(conv)
    if not conv.has_small_counts or max(conv.height.stride, conv.width.stride) > _MAX_TMA_STEP:
        return None
    packed, planes, passes = ("split", 3, 6) if conv.dtype == "f32" else (conv.dtype, 1, 1)
    images, weights, in_place = Packing.of_images(conv, packed), Packing.of_weights(conv, packed), _reads_in_place(conv)
    tile_stages = passes * conv.taps * cdiv(conv.group_in, 64)
    if tile_stages >= SMALL or not fit_in_scratch(conv, weights.nbytes, 0 if in_place else images.nbytes):
        return None
    cluster = 2 if cdiv(conv.group_out, 128) % 2 == 0 else 1
    tiles_down, clusters = cdiv(conv.group_out, 128 * cluster), traits.sm_count // cluster

    def cycles(pieces: _Pieces) -> int:
        loaded = min(conv.group_out, 128) * 128 + 256 * pieces.size // cluster
        stage = max(_PRODUCT_CYCLES * pieces.size + _STAGE_CYCLES, loaded // _BYTES_PER_CYCLE)
        waves = cdiv(conv.groups * tiles_down * pieces.pairs(conv), clusters)
        return waves * (tile_stages * stage + _EPILOGUE_CYCLES * pieces.size)

    sizes = [size for size in _PIECES if size <= 64 or not conv.sums_too_many]
    choices = [_Pieces(size, 1, 1, size) if in_place else _Pieces.of(conv, size) for size in sizes]
    pieces = min((each for each in reversed(choices) if not in_place or each.size % 64 == 0), key=cycles)
    tiles = conv.groups * tiles_down * pieces.pairs(conv)
    _, down, across = pieces.counts(conv)

    plan = Plan()
    weight_map = _weight_map(conv, weights, weights.add_to(plan, traits), planes)
    image_map = (
        _in_place_map(conv) if in_place else _image_map(conv, pieces, images, images.add_to(plan, traits), planes)
    )
    variant = Variant.of(
        "conv/implicit_wgmma.ptx",
        traits,
        **arguments.types(conv),
        PIECE=pieces.size,
        ROOM=traits.shared_bytes,
        CLUSTER=cluster,
        CHANNELS_LAST=int(not in_place),
        ROUND=_ROUND_STAGES if conv.sums_too_many else 0,
        VECTOR=pieces.store_vector(conv),
    )
    step = Step.of(
        variant,
        grid=cluster * min(clusters, tiles),
        arguments={
            "weight_map": weight_map,
            "image_map": image_map,
            **arguments.patches(conv),
            **geometry(conv, "output", "kernel", "stride", "dilation", "first"),
            "batch": conv.batch,
            "group_in": conv.group_in,
            "piece_images": pieces.images,
            "piece_h": pieces.height,
            "piece_w": pieces.width,
            "tiles": tiles,
            "tile_stages": tile_stages,
            "pixel_bytes": 256 * pieces.images * pieces.height * pieces.width,
            **divisors(tiles_down=tiles_down, tiles_across=pieces.pairs(conv), pieces_down=down, pieces_across=across),
        },
        why=f"Hopper, and many channels; {tiles} tile(s), each 2 pieces of {'x'.join(map(str, pieces[1:]))} pixels",
    )
    plan.steps.append(step)
    return plan
