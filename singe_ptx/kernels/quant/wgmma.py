"""Shapes the launch of the product on Hopper's tensor cores."""

from typing import Any

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Argument, Step, Variant
from ..stored import Stored
from ..tiles.tma import interleaved_map, tensor_map
from .arguments import product_arguments, product_constants
from .formats import BITS
from .overlap import last_length
from .problem import Linear
from .tiling import DECODING_STEPS, WIDE_DECODING, Tiling, Work, choose_tiling, settled


def work_of(linear: Linear) -> Work:
    weights, sizes = linear.weights, (linear.batches, int(round_up(linear.tokens, 16)), linear.rows, linear.reduction)
    decoding = DECODING_STEPS.get(weights.format, 0) * (1 if linear.may_round else WIDE_DECODING)
    return Work(*sizes, BITS[weights.format], decoding, weights.matrix.layout.shape[0] == 1 or linear.batches == 1)


def wgmma_step(linear: Linear, traits: Traits, why: str) -> Step:
    weights, matrix, work = linear.weights, linear.weights.matrix, work_of(linear)
    decoding = (16 if linear.may_round else 32) if weights.statistics else 0
    tiling = settled(work, choose_tiling(work, traits), traits)
    variant = Variant.of(
        "quant/decoding_wgmma.ptx" if decoding else "quant/plain_wgmma.ptx",
        traits,
        **product_constants(linear),
        **tiling.constants(),
        **({"DECODING": decoding} if decoding else {}),
        T=linear.input.dtype,
        BOXES=tiling.boxes,
        BLOCKS_PER_SM=2 if tiling.tokens * tiling.groups <= 64 else 1,
        ROUTES="none",
    )
    span, token_tiles = variant.exports["SPAN"], cdiv(linear.tokens, tiling.tokens)
    box = span // matrix.layout.itemsize, tiling.rows
    arguments: dict[str, Argument] = {
        **product_arguments(linear),
        "matrix_map": interleaved_map(matrix, box) if linear.epilogue.gated else tensor_map(matrix, box, span),
        "matrix_batch_step": int(matrix.layout.shape[0] > 1),
        "row_tiles": cdiv(linear.rows, tiling.rows),
        "token_tiles": token_tiles,
        "tile_tokens": cdiv(linear.tokens, token_tiles),
        # A residual may be the output itself, and then no result may be made twice.
        "last_tile_row": linear.rows if linear.epilogue.residual else round_up(max(0, linear.rows - tiling.rows), 4),
        "tiles": tiling.tiles(work),
    }
    return ring_step(Step(variant, 0, 0, arguments, why), linear.input, work, tiling, traits)


def ring_step(step: Step, source: Stored, work: Work, tiling: Tiling, traits: Traits) -> Step:
    """Completes a step of ptx/quant/parts/layer_wgmma.ptx, which has the arguments of its weights and tiles."""
    exports, split_length = step.variant.exports, tiling.split_length(work)
    arguments: dict[str, Any] = dict(step.arguments)
    tiles = arguments["tiles"]
    clusters = tiles if tiling.splits > 1 else min(tiles, tiling.blocks_per_sm * traits.sm_count)
    fitting = (traits.shared_bytes_each(tiling.blocks_per_sm) - exports["AT"].bytes) // exports["STAGE"]
    stages = min(exports["MAX_STAGES"], max(2, fitting), split_length // (64 * tiling.boxes) * cdiv(tiles, clusters))
    arguments |= {"input_map": tensor_map(source, (64, arguments["tile_tokens"]))}
    arguments |= {"split_length": split_length, "stages": stages}
    if exports["IS_CONSTANT"]:
        arguments["last_length"] = last_length(clusters * tiling.splits, tiling.rows * work.bits / 8, traits)
    shared_bytes = exports["AT"].bytes + max(stages * exports["STAGE"], exports["TRADED_BYTES"])
    return Step(step.variant, clusters * tiling.splits, exports["THREADS"], arguments, step.why, shared_bytes)
