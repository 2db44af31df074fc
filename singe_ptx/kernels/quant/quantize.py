"""Plans the quantisers."""

from ...devices.traits import Traits
from ..arithmetic import cdiv
from ..plan import Plan, Step, Variant
from ..tiles.epilogue import array_arguments
from .arguments import format_arguments
from .formats import BITS, weights_per_element
from .problem import Quantisation

_THREADS = 256
_BLOCK_WEIGHTS = 8 * _THREADS
_BLOCKS_PER_SM = 16


def plan_quantisation(problem: Quantisation, traits: Traits) -> Plan:
    source, codes, format = problem.input, problem.output.matrix, problem.output.format
    count, (_, rows, width) = source.layout.size, source.layout.shape
    if not count:
        return Plan()
    arrays = array_arguments("input", source) | array_arguments("output", codes)
    if source.layout.is_compact and codes.layout.is_compact:
        rows, width, output_steps, is_aligned = 1, count, [], not source.layout.misalignment
    else:
        output_steps = [stride for _, stride in codes.layout.axes if stride != 1]
        is_aligned = source.has_aligned_rows
    store_bytes = BITS[format]  # of 8 codes
    is_wide = (
        is_aligned and not width % 8 and not any(n % store_bytes for n in (codes.layout.misalignment, *output_steps))
    )
    arguments = format_arguments(problem.output) | arrays | {"count": count, "rows": rows, "width": width}
    del arguments["batch_weights"]
    run = 8 if is_wide else weights_per_element(format)
    variant = Variant.of("quant/quantize.ptx", traits, FORMAT=format, T=source.dtype, RUN=run)
    grid = min(cdiv(count, _BLOCK_WEIGHTS), _BLOCKS_PER_SM * traits.sm_count)
    why = "rows are aligned runs of 8 weights" if is_wide else "rows are not aligned runs of 8 weights"
    return Plan([Step(variant, grid, _THREADS, arguments, why)])
