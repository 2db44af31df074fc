"""Elementwise, broadcast, lookup and copy kernels beside PyTorch's, eager and compiled."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import singe_ptx as sp

from ..workload import DTYPES, TOLERANCE, Case, Workload, also_compiled, assert_close, nbytes, poisoned, randn

Shape = tuple[int, ...]

_BINARY = ("add", "sub", "mul", "div")


def _case(name: str, arguments: tuple[Any, ...], out: Any, peer: Callable[[], Any], size: int) -> Case:
    def check(expected: Any) -> None:
        assert_close(out, expected, TOLERANCE[out.dtype])

    return Case([sp.Launcher(name).bind(*arguments)], peer, check, size, also_compiled(lambda: peer()))


def _elementwise(name: str, type: str, count: int, offset: int = 0) -> Case:
    """The first input starts `offset` elements into its buffer."""
    inputs = [randn(count + skip, dtype=DTYPES[type])[skip:] for skip in (offset, 0)[: 1 + (name in _BINARY)]]
    if name in ("div", "log", "sqrt"):
        inputs[-1].abs_().add_(0.01)
    out, peer = poisoned(count, dtype=DTYPES[type]), getattr(torch, name, None) or getattr(functional, name)
    return _case(f"{name}_{type}", (*inputs, out), out, partial(peer, *inputs), nbytes(out, *inputs))


def _broadcast(name: str, type: str, a_shape: Shape, b_shape: Shape) -> Case:
    a, b = randn(*a_shape, dtype=DTYPES[type]), randn(*b_shape, dtype=DTYPES[type]).abs_().add_(0.01)
    out = poisoned(*torch.broadcast_shapes(a_shape, b_shape), dtype=DTYPES[type])
    return _case(f"broadcast_{name}_{type}", (a, b, out), out, partial(getattr(torch, name), a, b), nbytes(a, b, out))


def _in_place(name: str, type: str, shape: Shape) -> Case:
    """Each keeps its values in range, however often it runs."""
    x, y, factor = (randn(*each, dtype=DTYPES[type]) for each in (shape, shape, shape[-1:]))
    own = y.clone()
    if name == "lerp":
        factor.sigmoid_()
        return _case(name, (x, y, factor), y, lambda: torch.lerp(x, own, factor, out=own), nbytes(x, y, y, factor))
    arguments = (x, y, "sigmoid", "none", "stable_exp")
    return _case(name, arguments, y, lambda: own.copy_((-(x.sigmoid() * own).exp()).exp()), nbytes(x, y, y))


def _move(name: str, type: str, shape: Shape) -> Case:
    out, own = (poisoned(*shape, dtype=DTYPES[type]) for _ in range(2))
    if name == "fill":
        return _case(name, (out, 1.5), out, lambda: own.fill_(1.5), nbytes(out))
    if name == "embed":
        rows = min(32000, 256 * shape[0] * shape[1])  # few tokens have many input sets, each with a table
        table, tokens = randn(rows, shape[2], dtype=out.dtype), torch.randint(rows, shape[:2], device="cuda").int()
        return _case(name, (tokens, table, out), out, lambda: functional.embedding(tokens, table), 2 * nbytes(out))
    if name == "blit":
        source = seen = randn(*shape, dtype=torch.float32)
    else:
        source = randn(shape[1], shape[0], shape[2], dtype=out.dtype)
        seen = source.transpose(0, 1)
    return _case(name, (source, out), out, lambda: own.copy_(seen), nbytes(source, out))


WORKLOADS = [
    Workload("add_f16 2^28", "add", partial(_elementwise, "add", "f16", 2**28), 0.95, 1.00, True),
    Workload("gelu_f16 2^28", "gelu", partial(_elementwise, "gelu", "f16", 2**28), 0.90, 0.98, True),
    Workload(
        "broadcast_add_f16 (64,1024,4096)+(64,1,4096)",
        "add",
        partial(_broadcast, "add", "f16", (64, 1024, 4096), (64, 1, 4096)),
        0.90,
        0.98,
        True,
    ),
]


def _sweep() -> Iterator[Workload]:
    rng = random.Random(0)

    def activations() -> Shape:
        return rng.choice([1, 2, 8]), rng.choice([1, rng.randrange(256, 4096)]), rng.choice([768, 2560, 4096, 5120])

    for name in (*_BINARY, "exp", "log", "sqrt", "tanh", "sigmoid", "silu", "gelu", "relu"):
        type, count = rng.choice(list(DTYPES)), rng.randrange(2**10, 2 ** rng.choice([16, 22, 26, 26]))
        offset = rng.choice([0, 0, 1])
        label = f"{name}_{type} {count}" + " misaligned" * offset
        yield Workload(label, name, partial(_elementwise, name, type, count, offset))
    batches, tokens, heads, side = (rng.randrange(*each) for each in ((8, 33), (300, 1100), (8, 33), (2000, 6000)))
    broadcasts = [
        ((tokens, 50257), (50257,)),  # a bias on logits
        ((batches, tokens, 4096), (batches, tokens, 1)),  # a scale for each row
        ((2, heads, tokens, tokens), (2, 1, tokens, tokens)),  # an attention mask
        ((8 * batches, 2048, 7, 7), (2048, 1, 1)),  # a bias for each channel
        ((batches, 512, 14, 14), (batches, 512, 1, 1)),
        ((batches, 224, 224, 3), (3,)),
        ((batches, tokens, heads, 64), (tokens, 1, 64)),  # a rotary table
        ((side, 1), (1, side + 1)),
        ((1, 1, 4096), (4096,)),
    ]
    for a, b in broadcasts:
        name, type = rng.choice(_BINARY), rng.choice(list(DTYPES))
        label = f"broadcast_{name}_{type} {a} with {b}".replace(", ", ",")
        yield Workload(label, name, partial(_broadcast, name, type, a, b))
    peers = {"embed": "embedding", "blit": "copy_", "transpose": "copy_", "fill": "fill_"}
    for name, peer in [*peers.items(), ("lerp", "lerp"), ("mul_activate", "six kernels")] * 2:
        type, shape = rng.choice(["f16", "bf16"]), activations()
        label = f"{name} {type} {'x'.join(map(str, shape))}"
        yield Workload(label, peer, partial(_move if name in peers else _in_place, name, type, shape))


SWEEP = list(_sweep())
