"""Chooses the kernels for a dense product."""

from collections.abc import Callable
from functools import lru_cache, partial

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, clamp
from ..plan import SPARE_SCRATCH_BYTES, Plan, Step
from ..stored import Stored
from ..tiles import machine
from ..tiles.epilogue import Epilogue
from ..tiles.repack import repack, repacked_bytes
from ..tiles.tma import is_within_tma_limits
from . import steps, tiling
from .planes import planes_bytes, split_into_planes
from .problem import Product
from .tiling import Extent, Tile, Tiling, choose_tiling

# By the size of an element. Fewer would leave too few loads in flight, but wide types have a slower alternative.
_MATVEC_COLUMNS_PER_SM = {2: 16, 4: 4, 8: 4}
_MIN_FEW_ROWS_REDUCTION = 512  # to give every warp of a block some
_FEW_ROWS_REDUCTION_PER_BLOCK = 8500  # for each block that an SM gets
_FEW_ROWS_LHS_ELEMENTS = 2**16
_MOST_UNSHARED_REDUCTION, _MOST_NARROW_REDUCTION = 1024, 64
_LEAST_UNCOPIED_BYTES = 2**24  # of a misaligned rhs: a smaller copy stays in the L2
_SHORT_FMA_BLOCKS_PER_SM = 4
_SECOND_LAUNCH_MARGIN = 1.03  # the cost rule is no more exact than this
_MIN_PLANE_REDUCTION = 256  # below this, multiply-adds round too few times for planes to match them

StepMaker = Callable[[Product, Tiling, Traits], Step]


def plan_product(product: Product, traits: Traits) -> Plan:
    if product.out.layout.size and product.reduction:
        if _is_matvec(product, traits):
            return Plan([steps.matvec_step(product, traits)])
        if _has_few_rows(product, traits):
            return Plan([steps.few_rows_step(product, traits)])
    return plan_tiles(Plan(), product, traits)


def plan_tiles(plan: Plan, product: Product, traits: Traits) -> Plan:
    """Adds a product on the tiled kernels, which take every epilogue."""
    dtype = product.lhs.dtype
    if not product.out.layout.size:
        return plan
    if not product.reduction:
        _plan_fma(plan, product, traits, "the reduction is empty")
    elif dtype == "f32":
        _plan_f32(plan, product, traits)
    elif not traits.has_mma(dtype):
        _plan_fma(plan, product, traits, f"sm_{traits.arch} has no mma.sync for {dtype}")
    elif dtype == "f64":
        chosen = choose_tiling(Extent.of(product), tiling.MMA_F64_TILES, traits)
        add_tiled(plan, product, chosen, traits, steps.mma_f64_step)
    else:
        _plan_16_bit(plan, product, traits)
    return plan


def unsplit_mma_step(product: Product, traits: Traits) -> Step:
    """One launch that needs no scratch memory, for 16-bit operands in whole aligned chunks."""
    extent = Extent.of(product)
    tiles = tuple(tile for tile in tiling.MMA_TILES if _suits(tile, extent, traits))
    return steps.mma_step(product, choose_tiling(extent, tiles, traits, counts=(1,)), traits)


def wgmma_nanoseconds(batches: int, rows: int, columns: int, reduction: int, traits: Traits) -> float:
    """An estimate for K-major 16-bit arrays, for a family that has a kernel of its own to compare."""
    extent = Extent(batches, tiling.rounded_rows(rows), columns, reduction, 2, 2, 1, 1, batches)
    return sum(tiling.nanoseconds(*part, traits) for part in cut_columns(extent, True, traits))


def _streams(product: Product) -> bool:
    """Whether both operands can be read along the reduction, 16 bytes at a time."""
    return bool(product.lhs_k_major and product.rhs_k_major) and (
        product.lhs.has_whole_chunks and product.rhs.has_whole_chunks
    )


def _is_matvec(product: Product, traits: Traits) -> bool:
    is_one_row = product.batches == product.rows == 1 and not product.is_masked
    least_columns = _MATVEC_COLUMNS_PER_SM[product.lhs.layout.itemsize] * traits.sm_count
    return is_one_row and _streams(product) and product.columns >= least_columns


def _has_few_rows(product: Product, traits: Traits) -> bool:
    if traits.arch < 80 or product.lhs.layout.itemsize != 2 or product.rows > steps.FEW_ROWS or not _streams(product):
        return False
    # lhs must stay in L1, and a long reduction with few blocks is better split among more SMs.
    blocks = product.batches * cdiv(product.columns, steps.FEW_ROWS)
    longest = min(_FEW_ROWS_LHS_ELEMENTS // product.rows, _FEW_ROWS_REDUCTION_PER_BLOCK * blocks // traits.sm_count)
    return _MIN_FEW_ROWS_REDUCTION <= product.reduction <= longest


def _plan_16_bit(plan: Plan, product: Product, traits: Traits) -> None:
    lhs, rhs = product.lhs, product.rhs
    has_tma = traits.has_tma and traits.has_wgmma and is_within_tma_limits(lhs) and is_within_tma_limits(rhs)
    misaligned = [each for each in (lhs, rhs) if not (each.has_aligned_rows if has_tma else each.has_whole_chunks)]
    if rhs in misaligned and _add_without_copy(plan, product, traits):
        return
    parts = cut_columns(Extent.of(product), has_tma, traits)
    if misaligned:
        sums_bytes = sum(extent.partial_bytes(chosen.splits) for extent, chosen in parts)
        if not _scratch_allows(product, sums_bytes + sum(map(repacked_bytes, misaligned))):
            _plan_fma(plan, product, traits, "aligned copies of the operands would take too much scratch memory")
            return
        lhs, rhs = (repack(plan, each, traits) if each in misaligned else each for each in (lhs, rhs))
        product = product._replace(lhs=lhs, rhs=rhs)
    start = 0
    for extent, chosen in parts:
        part = product.with_columns(start, start + extent.columns) if len(parts) > 1 else product
        add_tiled(plan, part, chosen, traits, steps.wgmma_step if has_tma else steps.mma_step)
        start += extent.columns


def _add_without_copy(plan: Plan, product: Product, traits: Traits) -> bool:
    """For few rows, multiply-adds on a large rhs as it lies take less time than an aligned copy of it does."""
    tile, extent = tiling.FMA_TILES[-1], Extent.of(product)
    is_read_once = extent.rows <= tile.rows and extent.rhs_slabs == extent.batches
    if not is_read_once or extent.rhs_k_major or repacked_bytes(product.rhs) < _LEAST_UNCOPIED_BYTES:
        return False
    # Its loads are narrow, so every SM needs all the blocks that it can hold.
    splits = _SHORT_FMA_BLOCKS_PER_SM * traits.sm_count // (product.batches * cdiv(product.columns, tile.columns))
    chosen = tiling.tiling_of(extent, tile, clamp(splits, 1, tiling.FINE_SPLITS[-1]))
    why = "few rows do not repay an aligned copy of rhs"
    add_tiled(plan, product, chosen, traits, partial(steps.fma_step, why=why))
    return True


def _suits(tile: Tile, extent: Extent, traits: Traits) -> bool:
    """An operand that is not K-major comes in boxes 64 wide, and shared memory must hold two stages, or three."""
    has_whole_boxes = (extent.lhs_k_major or not tile.rows % 64) and (extent.rhs_k_major or not tile.columns % 64)
    ring_bytes = (2 if traits.arch < 80 else 3) * 128 * (tile.rows + tile.columns)
    if not has_whole_boxes or ring_bytes > traits.shared_bytes:
        return False
    if extent.rows <= tile.rows * (tile.cluster - 1) or extent.columns <= tile.columns * (tile.abreast - 1):
        return False  # a block of the cluster would have nothing to do
    if tile.cluster > 1 and extent.batches > 1 and extent.reduction <= _MOST_UNSHARED_REDUCTION:
        return False  # many short tiles lose more by waiting for each other than they save in loads
    if traits.has_wgmma and extent.reduction <= _MOST_NARROW_REDUCTION and tile.columns > 128:
        return False  # a single stage hides nothing of the store, which narrow tiles start sooner
    if traits.has_wgmma and extent.waits_for_residual and tile.columns > 128:
        return False  # shared memory has no room for so much of it
    if tile.rows > 128 and extent.columns * extent.out_itemsize % 16:
        return False  # three warpgroups have too few registers to hold results that TMA cannot store
    if tile.blocks > 1:  # such blocks may crowd onto one SM, which is harmless only while memory bounds them
        return extent.rows <= tile.rows and (tile.columns <= 64 or extent.columns > tile.columns // 2)
    return tile.rows <= 32 or extent.rows > 32 or not extent.lhs_k_major


@lru_cache(maxsize=tiling.CACHED_CHOICES)
def cut_columns(extent: Extent, has_tma: bool, traits: Traits) -> list[tuple[Extent, Tiling]]:
    """Spans of columns, with their tilings. What would make a last, nearly empty wave gets a launch of its own."""
    tiles = tuple(
        each for each in (tiling.WGMMA_TILES if has_tma else tiling.MMA_TILES) if _suits(each, extent, traits)
    )
    largest, columns = tiles[0], extent.columns
    tiles_in_column = extent.batches * cdiv(extent.rows, largest.rows)
    whole_waves = tiles_in_column * cdiv(columns, largest.columns) // traits.sm_count
    cut = whole_waves * traits.sm_count // tiles_in_column * largest.columns
    options = [[extent]] + [[extent._replace(columns=each) for each in (cut, columns - cut)]] * (0 < cut < columns)

    def cost(parts: list[tuple[Extent, Tiling]]) -> float:
        return sum(tiling.nanoseconds(*part, traits) for part in parts) * _SECOND_LAUNCH_MARGIN ** (len(parts) - 1)

    return min(([(span, choose_tiling(span, tiles, traits)) for span in spans] for spans in options), key=cost)


def _plan_f32(plan: Plan, product: Product, traits: Traits) -> None:
    if not traits.has_wgmma:
        _plan_fma(plan, product, traits, "f32 accuracy needs multiply-adds")
        return
    extent = Extent.of(product)
    on_planes = choose_tiling(extent, tiling.PLANE_TILES, traits)
    if not (
        product.reduction >= _MIN_PLANE_REDUCTION
        and all(map(is_within_tma_limits, (product.lhs, product.rhs)))
        and _scratch_allows(product, planes_bytes(product) + extent.partial_bytes(on_planes.splits))
        and _planes_pay(product, on_planes, traits)
    ):
        _plan_fma(plan, product, traits, "cutting the operands for the tensor cores would not pay")
        return
    planes = split_into_planes(plan, product, traits)

    def stand_in(product: Product, chosen: Tiling, traits: Traits) -> Step:
        why = "it runs in place of the step before, if an operand holds a value that planes cannot stand for"
        return steps.fma_step(product, chosen._replace(tile=tiling.FMA_TILES[0]), traits, why, planes[2])

    add_tiled(plan, product, on_planes, traits, partial(steps.wgmma_step, planes=planes), stand_in)


def _planes_pay(product: Product, on_planes: Tiling, traits: Traits) -> bool:
    # Two launches that read f32 and write the planes, and the launch that stands by.
    cutting = 4 * machine.LAUNCH_NANOSECONDS + machine.streaming_nanoseconds(planes_bytes(product) * 5 / 3, traits)
    extent = Extent.of(product)
    direct = choose_tiling(extent, tiling.FMA_TILES, traits, tiling.FINE_SPLITS)
    return cutting + tiling.nanoseconds(extent, on_planes, traits) < tiling.nanoseconds(extent, direct, traits)


def _plan_fma(plan: Plan, product: Product, traits: Traits, why: str) -> None:
    tiles = tiling.FMA_F64_TILES if product.lhs.dtype == "f64" else tiling.FMA_TILES
    chosen = choose_tiling(Extent.of(product), tiles, traits, tiling.FINE_SPLITS)
    add_tiled(plan, product, chosen, traits, partial(steps.fma_step, why=why))


def _scratch_allows(product: Product, nbytes: int) -> bool:
    alignment_and_flags = 2**16
    return nbytes + alignment_and_flags <= product.nbytes + SPARE_SCRATCH_BYTES


def add_tiled(plan: Plan, product: Product, chosen: Tiling, traits: Traits, *makers: StepMaker) -> None:
    """Adds each maker's step. If the reduction is split, they write partial sums, and a last step adds those."""
    if chosen.splits == 1:
        plan.steps += [make(product, chosen, traits) for make in makers]
        return
    dtype = "f64" if product.out.dtype == "f64" else "f32"
    pitch = Extent.of(product).partial_pitch // ITEMSIZE[dtype]
    layout = Layout.compact(dtype, product.batches * chosen.splits, product.rows, pitch)
    scratch = plan.reserve(layout.size * layout.itemsize)
    sums = Stored(scratch.name, layout, offset=scratch.offset)
    plan.steps += [make(product._replace(epilogue=Epilogue(sums)), chosen, traits) for make in makers]
    plan.steps.append(steps.sum_step(product, sums, chosen.splits, traits))
