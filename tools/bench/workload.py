"""What a benchmark row is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5}  # for `assert_close`


class Runnable(Protocol):
    def run(self, stream: Any = None) -> None: ...


@dataclass
class Case:
    """One set of inputs. `check` is given the peer's result, after each side has run once."""

    ours: Sequence[Runnable]
    peer: Callable[[], Any]
    check: Callable[[Any], None]
    nbytes: int  # each of our inputs read once, and each output written once


@dataclass(frozen=True)
class Workload:
    """The score is the peer's time over ours, or with `against_copy` our bytes per second over those of a copy."""

    name: str
    peer: str
    make: Callable[[], Case]
    floor: float | None = None
    target: float | None = None
    against_copy: bool = False


def randn(*shape: int, dtype: Any, scale: float = 1.0) -> Any:
    return torch.empty(shape, dtype=dtype, device="cuda").normal_(0, scale)


def poisoned(*shape: int, dtype: Any) -> Any:
    return torch.full(shape, float("nan"), dtype=dtype, device="cuda")


def nbytes(*tensors: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def assert_close(got: Any, expected: Any, tolerance: float) -> None:
    """|error| <= tolerance * (|expected| + its root mean square), for every element."""
    got, expected = (each if each.dtype == torch.float64 else each.float() for each in (got, expected))
    worst = ((got - expected).abs() / (expected.abs() + expected.square().mean().sqrt())).max().item()
    if not worst <= tolerance:
        raise AssertionError(f"the result is wrong: its error is {worst:.3g}, of {tolerance:.3g} allowed")
