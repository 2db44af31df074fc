"""What a benchmark row is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

import torch

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5}  # for `assert_close`


class Runnable(Protocol):
    def run(self, stream: Any = None) -> None: ...


@dataclass
class Function:
    """A call of `ops`, which runs on torch's current stream. Its last result is kept."""

    call: Callable[[], Any]
    result: Any = None

    def run(self, stream: Any = None) -> None:
        self.result = self.call()


@dataclass
class Case:
    """One set of inputs. `check` is given the peer's result, after each side has run once.

    `rivals` are further peers by name, and the fastest of all is the row's. One that is not installed is left out.
    """

    ours: Sequence[Runnable]
    peer: Callable[[], Any]
    check: Callable[[Any], None]
    nbytes: int  # each of our inputs read once, and each output written once
    rivals: Mapping[str, Callable[[], Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """The score is the peer's time over ours, or with `against_copy` our bytes per second over those of a copy."""

    name: str
    peer: str
    make: Callable[[], Case]
    floor: float | None = None
    target: float | None = None
    against_copy: bool = False


@cache
def compiled(function: Callable[..., Any]) -> Any:
    # A choice that was timed while other processes compiled must not be kept on disk.
    return torch.compile(function, dynamic=False, fullgraph=True, options={"autotune_local_cache": False})


def also_compiled(function: Callable[..., Any], *arguments: Any) -> dict[str, Callable[[], Any]]:
    """As a case's rivals. The function may be a closure, so it is not kept."""
    return {"torch.compile": partial(compiled.__wrapped__(function), *arguments)}


def beside(ours: Callable[[], Any], peer: Callable[[], Any], nbytes: int, tolerance: float, **rivals: Any) -> Case:
    """For a function of `ops` whose result is the peer's."""
    function = Function(ours)
    return Case([function], peer, lambda theirs: assert_close(function.result, theirs, tolerance), nbytes, rivals)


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
