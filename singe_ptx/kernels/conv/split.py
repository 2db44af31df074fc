"""A reduction that several blocks share: their sums go to scratch memory, and a last step adds them."""

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Plan, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import Epilogue, array_arguments
from .arguments import Output
from .problem import Convolution


def product_output(plan: Plan, conv: Convolution, splits: int, pixels: range) -> Output:
    """The convolution's own, unless it is split. Then it has a slab for each part, of just these pixels."""
    if splits == 1:
        return Output.of(conv)
    layout = Layout.compact("f32", splits, len(pixels), round_up(conv.channels_out, 4))
    name, offset = plan.reserve(4 * layout.size)
    run = 4 if conv.groups == 1 or conv.group_out % 4 == 0 else 1
    return Output(Epilogue(Stored(name, layout, offset=offset)), True, run)


def add_finish(plan: Plan, conv: Convolution, parts: Output, pixels: range, traits: Traits) -> None:
    stored = parts.epilogue.out
    (splits, count, pitch), output = stored.layout.shape, Output.of(conv)
    across = pitch // 4 if conv.channels_last else 2 if splits < 4 else 8  # what counts is the stores, or the loads
    variant = Variant.of("conv/finish.ptx", traits, **output.constants())
    arguments = {
        **array_arguments("parts", stored),
        **output.arguments(),
        **divisors(runs_across=across, by_pixels=count),
        "across": across,
        "first_pixel": pixels.start,
        "pixels": pixels.stop,
        "channels": conv.channels_out,
        "splits": splits,
    }
    grid = cdiv(count * round_up(pitch // 4, across), variant.exports["THREADS"])
    plan.steps.append(Step.of(variant, grid, arguments, f"few tiles, so the reduction is split {splits} ways"))
