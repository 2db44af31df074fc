"""Chooses the kernels for a layer whose operands are f8e4m3."""

from functools import partial

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..gemm.plan import add_tiled, plan_tiles
from ..gemm.problem import Product
from ..gemm.steps import wgmma_store
from ..gemm.tiling import Extent, Tile, choose_tiling
from ..plan import Plan
from ..stored import Stored
from ..tiles.epilogue import Epilogue
from ..tiles.repack import repack
from ..tiles.tma import is_within_tma_limits
from . import steps
from .problem import BLOCK, Layer, Scaled
from .quantize import quantized

# Their times are for 64 of the reduction, which is half a stage.
BLOCK_TILES = (
    Tile(128, 256, 330),
    Tile(128, 256, 335, cluster=2, overhead=1170),
    Tile(128, 192, 255),
    Tile(128, 128, 180),
    Tile(64, 128, 125),
    Tile(64, 64, 90),
)
CHANNEL_TILES = (
    Tile(128, 192, 235),
    Tile(128, 192, 222, cluster=2, overhead=1170),
    Tile(128, 128, 170),
    Tile(64, 128, 125),
    Tile(64, 64, 85),
)
MMA_TILES = (Tile(128, 128, 700), Tile(64, 128, 420), Tile(32, 128, 280))

_FEWEST_TOKENS = 129  # with fewer, a launch to quantise them costs more than decoding the weights does
_SMALL_OPERAND_BYTES = 2**22
_FEWEST_DECODED_ROWS = 256  # with fewer, decoding both operands in a pass of their own costs more than it saves


def is_worthwhile(weight: Scaled, tokens: int, is_gated: bool, traits: Traits) -> bool:
    """Whether `add_linear` takes this weight, and beats a product that decodes it."""
    if tokens < _FEWEST_TOKENS or not weight.codes.layout.size:
        return False
    if traits.has_wgmma:
        return weight.is_by_channel or (weight.group_k == BLOCK and weight.has_blocks_for_wgmma(is_gated))
    return traits.has_fp8_mma and weight.codes.has_whole_chunks and (weight.is_by_channel or weight.group_k == BLOCK)


def add_linear(plan: Plan, source: Stored, weight: Scaled, epilogue: Epilogue, traits: Traits) -> Plan:
    """Quantises `source`, for each token or each block of it as the weight's scales go, and multiplies."""
    group = source.layout.shape[-1] if weight.is_by_channel else BLOCK
    return add_layer(plan, Layer(quantized(plan, source, group, traits), weight, epilogue), traits)


def plan_layer(layer: Layer, traits: Traits) -> Plan:
    return add_layer(Plan(), layer, traits)


def add_layer(plan: Plan, layer: Layer, traits: Traits) -> Plan:
    source, weight, epilogue = layer
    if not epilogue.out.layout.size:
        return plan
    if not source.codes.layout.size:
        lhs, rhs = (each._replace(layout=each.layout._replace(dtype="bf16")) for each in (source.codes, weight.codes))
        return plan_tiles(plan, _product(epilogue, lhs, rhs), traits)
    has_blocks = weight.has_blocks_for_wgmma(epilogue.gated)
    has_wgmma = traits.has_wgmma and (has_blocks or weight.is_by_channel)
    lhs, rhs = (_aligned(plan, each.codes, has_wgmma, traits) for each in (source, weight))
    layer = Layer(source._replace(codes=lhs), weight._replace(codes=rhs), epilogue)
    tiles: tuple[Tile, ...]
    if has_wgmma:
        tiles, step = CHANNEL_TILES if weight.is_by_channel else BLOCK_TILES, steps.wgmma_step
    elif traits.arch >= 80 and not traits.has_fp8_mma and lhs.layout.shape[1] >= _FEWEST_DECODED_ROWS:
        return _add_decoded(plan, layer, traits)
    else:
        fits_highest = 80 <= traits.arch < 100 or traits.arch >= 120  # in the registers
        tiles, step = MMA_TILES[not fits_highest :], steps.mma_step
    product = _product(epilogue, lhs, rhs)
    # 192 columns leave registers only for TMA's store, and in blocks have no room for a gate's scales.
    if has_wgmma and (wgmma_store(product) != "tma" or (epilogue.gated and not weight.is_by_channel)):
        tiles = tuple(tile for tile in tiles if tile.columns != 192)
    add_tiled(plan, product, choose_tiling(Extent.of(product), tiles, traits), traits, partial(step, layer))
    return plan


def _product(epilogue: Epilogue, lhs: Stored, weight: Stored) -> Product:
    rhs = weight.halved() if epilogue.gated else weight
    return Product(epilogue, lhs, rhs._replace(transposed=True), is_interleaved=epilogue.gated)


def _aligned(plan: Plan, codes: Stored, has_tma: bool, traits: Traits) -> Stored:
    is_aligned = codes.has_aligned_rows and is_within_tma_limits(codes) if has_tma else codes.has_whole_chunks
    return codes if is_aligned else repack(plan, codes, traits)


def _add_decoded(plan: Plan, layer: Layer, traits: Traits) -> Plan:
    """Multiplies bf16 copies. A large operand goes a half at a time, so that its copy is no larger than itself."""
    source, weight, epilogue = layer
    (_, tokens, reduction), columns = source.codes.layout.shape, epilogue.out.layout.shape[2]
    height, width = (_part(count, reduction) for count in (tokens, columns))
    pitch, slabs, every = round_up(reduction, 16), 1 + epilogue.gated, slice(None)
    lhs_start, rhs_start = plan.reserve(2 * height * pitch), plan.reserve(2 * slabs * width * pitch)
    copies_bytes = plan.scratch_bytes
    for top in range(0, tokens, height):
        rows = range(top, min(top + height, tokens))
        plan.steps.append(steps.decode_step(source, rows, lhs_start, traits))
        lhs = Stored(lhs_start.name, Layout.compact("bf16", 1, len(rows), pitch), offset=lhs_start.offset)
        for left in range(0, columns, width):
            count = min(width, columns - left)
            for slab in range(slabs) if width < columns or not top else ():
                first, start = slab * columns + left, rhs_start.advanced(2 * slab * count * pitch)
                plan.steps.append(steps.decode_step(weight, range(first, first + count), start, traits))
            rhs = Stored(rhs_start.name, Layout.compact("bf16", 1, slabs * count, pitch), offset=rhs_start.offset)
            cut = epilogue.cut(every, slice(top, rows.stop), slice(left, left + count))
            part = plan_tiles(Plan(scratch_bytes=copies_bytes), _product(cut, lhs, rhs), traits)
            plan.steps += part.steps
            plan.scratch_bytes = max(plan.scratch_bytes, part.scratch_bytes)
    return plan


def _part(rows: int, reduction: int) -> int:
    return rows if rows * reduction <= _SMALL_OPERAND_BYTES else min(rows, round_up(cdiv(rows, 2), 16))
