"""Shapes the launch of the product in f32 arithmetic."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Step, Variant
from ..tiles.epilogue import array_arguments
from .arguments import product_arguments, product_constants
from .formats import BITS, weights_per_element
from .problem import Linear

_TOKENS = (1, 2, 4)
_SMALL_BYTES = 8 * 2**20
_AHEAD_BYTES = 20 * 2**20  # that stay in L2 until they are needed
_MAX_WARPS = 16
_WARPS = 8  # in a block, unless the reduction calls for more
_WARPS_PER_SM = 16
_MAX_PARTIALS = 4096
_MAX_WEIGHTS = 2**31  # of a block, which numbers them in 32 bits


def fma_step(linear: Linear, traits: Traits, why: str) -> Step:
    weights, format = linear.weights, linear.weights.format
    tokens = next((each for each in _TOKENS if each >= linear.tokens), _TOKENS[-1])
    run = min(128 // BITS[format], 32 if tokens == 1 else 16)  # a lane keeps run * runs inputs of each token
    is_wide = weights.has_runs_of(run)
    run, runs = (run, 2 if run == 8 else 1) if is_wide else (weights_per_element(format), 4)
    # A small layer is all latency. With few registers its blocks start beside the previous kernel's, and prefetch all.
    is_small = not weights.statistics and 2 * weights.matrix.layout.size <= _SMALL_BYTES
    rows = 4 if is_wide and tokens < 4 and not is_small else 2

    panels = max(1, cdiv(linear.reduction, 32 * run * runs))
    across = cdiv(panels, cdiv(panels, _MAX_WARPS))
    down = max(1, _WARPS // across)
    token_groups = cdiv(linear.tokens, tokens)
    # Blocks fill the GPU a whole number of times, with as many rows each as they can finish.
    resident = traits.sm_count * max(1, _WARPS_PER_SM // (across * down))
    most_rows = (
        min(32 * across * down, _MAX_PARTIALS // (across * tokens), _MAX_WEIGHTS // max(1, linear.reduction))
        // rows
        * rows
    )
    copies = token_groups * linear.batches
    waves = cdiv(cdiv(linear.rows, most_rows) * copies, resident)
    block_rows = round_up(cdiv(linear.rows, waves * resident // copies), rows)
    row_blocks = cdiv(linear.rows, block_rows)

    variant = Variant.of(
        "quant/product_fma.ptx",
        traits,
        **product_constants(linear),
        INPUT=linear.input.dtype,
        TOKENS=tokens,
        ROWS=rows,
        RUNS=runs,
        RUN=run,
        PAIRED=weights.is_paired,
        INPUT_PIECE=run if is_wide and linear.input.has_aligned_rows else 1,
    )
    arguments = (
        product_arguments(linear) | array_arguments("matrix", weights.matrix) | array_arguments("input", linear.input)
    )
    arguments |= {"block_rows": block_rows, "row_blocks": row_blocks, "token_groups": token_groups}
    # Wide loads keep memory busy by themselves, and need only a start. Narrow ones would wait for it at every step.
    room = _AHEAD_BYTES * 8 // (min(resident, row_blocks * copies) * max(1, linear.reduction) * BITS[format])
    arguments["ahead"] = min(block_rows, room, down * rows if is_wide and not is_small else block_rows)
    arguments["warmed"] = rows
    shared_bytes = variant.exports["PARTIALS"] + 4 * across * block_rows * tokens
    return Step(variant, row_blocks * copies, (32, across, down), arguments, why, shared_bytes, spreads=True)
