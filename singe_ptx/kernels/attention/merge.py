"""The contract and the plan of `merge_attention`."""

from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..call import Call
from ..plan import Plan, Step, Variant
from .problem import ABSENT_LSE, MAX_ROWS, MAX_SIZE, Heads, shaped


class Merge(NamedTuple):
    dtypes: tuple[str, str]
    outputs: Heads
    lses: Heads
    output: Heads
    lse: Heads | None


def describe_merge(call: Call) -> Merge:
    outputs = shaped(call, "outputs", "(N, T, H, Dv)", (None,) * 4)
    parts, tokens, heads, size = outputs.shape
    if size % 8 or not 0 < size <= MAX_SIZE:
        call.refuse("outputs", f"a head size that is a multiple of 8, up to {MAX_SIZE}", size)
    if max(parts, tokens * heads) > MAX_ROWS:
        call.refuse("outputs", f"at most {MAX_ROWS} parts, and as many rows in each", f"shape {outputs.shape}")
    lses = shaped(call, "lses", "(N, T, H)", (parts, tokens, heads))
    output = shaped(call, "output", "(T, H, Dv)", (tokens, heads, size))
    lse = Heads.of(shaped(call, "lse", "(T, H)", (tokens, heads)), 1) if call.given("lse") else None
    return Merge((outputs.dtype, output.dtype), Heads.of(outputs), Heads.of(lses), Heads.of(output, 1), lse)


def plan_merge(merge: Merge, traits: Traits) -> Plan:
    parts, tokens, heads, size = merge.outputs.shape
    if not tokens * heads:
        return Plan()
    width = 8 if merge.outputs.is_aligned and merge.output.is_aligned else 1
    variant = Variant.of("attention/merge.ptx", traits, IN=merge.dtypes[0], OUT=merge.dtypes[1], WIDTH=width)
    block_rows = variant.exports["THREADS"] // (size // width)
    arguments = {
        **merge.outputs.arguments("outputs"),
        **merge.lses.arguments("lses"),
        **merge.output.arguments("output"),
        **(merge.lse.arguments("lse") if merge.lse else ABSENT_LSE),
        **divisors(runs=size // width, heads=heads),
        "block_rows": block_rows,
        "rows": tokens * heads,
        "parts": parts,
    }
    why = "rows are aligned to 16 bytes" if width > 1 else "rows are not aligned to 16 bytes"
    return Plan([Step.of(variant, cdiv(tokens * heads, block_rows), arguments, why)])
