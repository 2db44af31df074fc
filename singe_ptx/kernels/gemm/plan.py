"""Chooses the kernels for a dense product."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..plan import Plan, Step
from . import steps, tiling
from .inference import Stored
from .planes import planes_bytes, split_into_planes
from .problem import Product
from .repack import SPARE_SCRATCH_BYTES, repack, repacked_bytes
from .tiling import Tile, Tiling, choose_tiling, partial_bytes, partial_pitch
from .tma import is_within_tma_limits

_MATVEC_COLUMNS_PER_SM = 16  # fewer would leave too few loads in flight
_MIN_PLANE_REDUCTION = 256  # below this, multiply-adds round too few times for planes to match them

StepMaker = Callable[[Product, Tiling, Traits], Step]


def plan_product(product: Product, traits: Traits) -> Plan:
    plan, dtype = Plan(), product.lhs.dtype
    if not product.out.layout.size:
        return plan
    if not product.reduction:
        _plan_fma(plan, product, traits, "the reduction is empty")
    elif _is_matvec(product, traits):
        plan.steps.append(steps.matvec_step(product, traits))
    elif dtype == "f32":
        _plan_f32(plan, product, traits)
    elif dtype != "f16" and traits.arch < 80:
        _plan_fma(plan, product, traits, f"sm_{traits.arch} has no mma.sync for {dtype}")
    elif dtype == "f64":
        _multiply(plan, product, choose_tiling(product, tiling.MMA_F64_TILES, traits), traits, steps.mma_f64_step)
    else:
        _plan_16_bit(plan, product, traits)
    return plan


def _is_matvec(product: Product, traits: Traits) -> bool:
    is_one_row = product.batches == product.rows == 1 and not product.is_masked
    is_k_major = product.lhs_k_major and product.rhs_k_major
    is_aligned = product.lhs.has_whole_chunks and product.rhs.has_whole_chunks
    is_wide = product.columns >= _MATVEC_COLUMNS_PER_SM * traits.sm_count
    return bool(is_one_row and is_k_major and is_aligned and is_wide)


def _plan_16_bit(plan: Plan, product: Product, traits: Traits) -> None:
    operands = {"lhs": product.lhs, "rhs": product.rhs}
    has_tma = traits.has_wgmma and all(map(is_within_tma_limits, operands.values()))
    misaligned = {
        name: matrix
        for name, matrix in operands.items()
        if not (matrix.has_aligned_rows if has_tma else matrix.has_whole_chunks)
    }
    tiles = tiling.WGMMA_TILES if has_tma else tiling.MMA_TILES
    chosen = choose_tiling(product, (tile for tile in tiles if tile.rows >= 64 or product.lhs_k_major), traits)
    if not _scratch_allows(product, chosen, sum(map(repacked_bytes, misaligned.values()))):
        _plan_fma(plan, product, traits, "aligned copies of the operands would take too much scratch memory")
        return
    operands |= {name: repack(plan, matrix, traits) for name, matrix in misaligned.items()}
    aligned = replace(product, lhs=operands["lhs"], rhs=operands["rhs"])
    _multiply(plan, aligned, chosen, traits, steps.wgmma_step if has_tma else steps.mma_step)


def _plan_f32(plan: Plan, product: Product, traits: Traits) -> None:
    if not traits.has_wgmma:
        _plan_fma(plan, product, traits, "f32 accuracy needs multiply-adds")
        return
    on_planes = choose_tiling(product, tiling.PLANE_TILES, traits)
    if not (
        product.reduction >= _MIN_PLANE_REDUCTION
        and all(map(is_within_tma_limits, (product.lhs, product.rhs)))
        and _scratch_allows(product, on_planes, planes_bytes(product))
        and _planes_pay(product, on_planes, traits)
    ):
        _plan_fma(plan, product, traits, "cutting the operands for the tensor cores would not pay")
        return
    planes = split_into_planes(plan, product, traits)

    def stand_in(product: Product, chosen: Tiling, traits: Traits) -> Step:
        why = "it runs in place of the step before, if an operand holds a value that planes cannot stand for"
        return steps.fma_step(product, chosen._replace(tile=tiling.FMA_TILES[0]), traits, why, planes[2])

    _multiply(plan, product, on_planes, traits, partial(steps.wgmma_step, planes=planes), stand_in)


def _planes_pay(product: Product, on_planes: Tiling, traits: Traits) -> bool:
    cutting = 8000 + planes_bytes(product) * 5 / 3 / (20 * traits.sm_count)
    direct = choose_tiling(product, tiling.FMA_TILES, traits)
    return cutting + tiling.nanoseconds(product, on_planes, traits) < tiling.nanoseconds(product, direct, traits)


def _plan_fma(plan: Plan, product: Product, traits: Traits, why: str) -> None:
    tiles: Iterable[Tile] = tiling.FMA_TILES
    if product.lhs.dtype == "f64":  # the others would not fit in registers, or keep their threads busy copying
        tiles = tiling.FMA_TILES[1:2]
    _multiply(plan, product, choose_tiling(product, tiles, traits), traits, partial(steps.fma_step, why=why))


def _scratch_allows(product: Product, chosen: Tiling, nbytes: int) -> bool:
    layouts = (product.out.layout, product.lhs.layout, product.rhs.layout)
    operand_bytes = sum(min(layout.size, layout.span) * layout.itemsize for layout in layouts)
    alignment_and_flags = 2**16
    return nbytes + partial_bytes(product, chosen.splits) + alignment_and_flags <= operand_bytes + SPARE_SCRATCH_BYTES


def _multiply(plan: Plan, product: Product, chosen: Tiling, traits: Traits, *makers: StepMaker) -> None:
    """Adds each maker's step. If the reduction is split, they write partial sums, and a last step adds those."""
    if chosen.splits == 1:
        plan.steps += [make(product, chosen, traits) for make in makers]
        return
    dtype = "f64" if product.out.dtype == "f64" else "f32"
    pitch = partial_pitch(product) // ITEMSIZE[dtype]
    scratch = plan.reserve(partial_bytes(product, chosen.splits))
    layout = Layout.compact(dtype, product.batches * chosen.splits, product.rows, pitch)
    sums = Stored(scratch.name, layout, offset=scratch.offset)
    plan.steps += [make(replace(product, out=sums, is_scaled=False), chosen, traits) for make in makers]
    plan.steps.append(steps.sum_step(product, sums, chosen.splits, traits))
