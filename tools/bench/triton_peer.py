"""The smallest Triton kernel, as a peer for the cost of a launch."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def add(out: tl.tensor, a: tl.tensor, b: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(out + index, tl.load(a + index, inside) + tl.load(b + index, inside), inside)
