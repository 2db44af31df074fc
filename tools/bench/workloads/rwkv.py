"""RWKV's time mixes beside the usual CUDA kernels, and its other kernels and a whole model beside PyTorch."""

import random
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import accumulate, product
from typing import Any

import torch

import singe_ptx as sp

from ...examples.rwkv import Decoder
from ...examples.rwkv_checkpoint import Sizes, random_checkpoint
from ...examples.rwkv_weights import Weights
from .. import fla_peer, rwkv_peer
from ..rwkv_torch import TorchDecoder
from ..workload import DTYPES, TOLERANCE, Case, Workload, assert_close, nbytes, poisoned, randn

_TOLERANCE = TOLERANCE | {torch.float32: 1e-4}
_USUAL = "the usual CUDA kernel"
_MODEL = Sizes(7, layers=24, vocabulary=65536, channels=2048, hidden=8192, head_size=64, ranks=(96, 96, 64, 256))


def _cursors(lengths: list[int]) -> Any:
    return torch.from_numpy(sp.cursors(lengths)).cuda()


def _time_mix(version: int, dtype: Any, lengths: list[int], heads: int, size: int = 64) -> Case:
    shape = (sum(lengths), heads * size) if version == 4 else (sum(lengths), heads, size)
    state = randn(len(lengths), 4 if version == 4 else size + 1, heads * size, dtype=torch.float32)
    r, x = randn(*shape, dtype=dtype), randn(*shape, dtype=dtype)
    if version == 7:
        w, n = randn(*shape, dtype=dtype), randn(4, *shape, dtype=dtype)
        n[2], n[3] = n[2].sigmoid(), torch.nn.functional.normalize(n[3], dim=-1)
        before, after, peer_after = [], [r, w, n], [r, w, *n]
    else:
        log_decay = -randn(*(shape if version == 6 else shape[1:]), dtype=torch.float32).sub(2).exp()
        before = [log_decay if version == 4 else log_decay.exp(), randn(*shape[1:], dtype=torch.float32)]
        after = peer_after = [randn(*shape, dtype=dtype), randn(*shape, dtype=dtype), r]
    if version == 4:
        state[:, 2] = 1 + state[:, 2].abs()
    peer_state, peer_x = state.clone(), x.clone()
    bounds = torch.tensor([*accumulate(lengths, initial=0)], dtype=torch.int32, device="cuda")
    launch = sp.Launcher(f"time_mix_v{version}").bind(_cursors(lengths), *before, state, *after, x)

    def check(_: None) -> None:
        is_chunked = "chunked" in launch.explain()
        assert_close(x, peer_x, _TOLERANCE[dtype] * (1 + is_chunked))
        assert_close(state, peer_state, 2 * _TOLERANCE[dtype] if is_chunked else 1e-4)

    peer = partial(rwkv_peer.time_mix, version, bounds, heads, size, *before, peer_state, *peer_after, peer_x)
    return Case([launch], peer, check, nbytes(*before, state, state, *after, x))


def _time_mix_v7(slots: int, length: int, heads: int = 64, size: int = 64) -> Case:
    """Sequences of one length, which flash-linear-attention takes too."""
    r, w, x = randn(3, slots * length, heads, size, dtype=torch.bfloat16)
    n, start = randn(4, *x.shape, dtype=x.dtype), randn(slots, size + 1, heads * size, dtype=torch.float32)
    n[2], n[3] = n[2].sigmoid(), torch.nn.functional.normalize(n[3], dim=-1)
    state, peer_state, peer_x = start.clone(), start.clone(), x.clone()
    bounds = torch.arange(0, len(x) + 1, length, dtype=torch.int32, device="cuda")
    launch = sp.Launcher("time_mix_v7").bind(_cursors([length] * slots), state, r, w, n, x)

    def peer() -> tuple[Any, Any]:
        rwkv_peer.time_mix(7, bounds, heads, size, peer_state, r, w, *n, peer_x)
        return peer_x, peer_state[:, 1:]

    def check(theirs: tuple[Any, Any]) -> None:
        state.copy_(start)
        launch.run(torch.cuda.current_stream().cuda_stream)
        for ours, expected in zip((x, state[:, 1:]), theirs, strict=True):
            assert_close(ours, expected.reshape(ours.shape), 4 * _TOLERANCE[x.dtype])  # either may work in chunks

    return Case([launch], peer, check, nbytes(state, state, r, w, n, x), fla_peer.time_mixes(slots, start, r, w, n))


def _token_shift(dtype: Any, slots: int, length: int, channels: int) -> Case:
    mix, rows = randn(6, 1, channels, dtype=dtype).sigmoid(), randn(slots * length, channels, dtype=dtype)
    state, output = randn(slots, 1, channels, dtype=torch.float32), poisoned(6, *rows.shape, dtype=dtype)

    def peer() -> Any:
        previous = torch.cat([state.to(dtype), rows.view(slots, length, -1)[:, :-1]], 1)
        return torch.lerp(rows, previous.view_as(rows), mix)

    launch = sp.Launcher("token_shift").bind(_cursors([length] * slots), mix, state, rows, output, True)
    return Case([launch], peer, partial(assert_close, output, tolerance=_TOLERANCE[dtype]), nbytes(rows, output))


def _channel_mix(dtype: Any, slots: int, length: int, channels: int) -> Case:
    r, v, x = (randn(slots * length, channels, dtype=dtype) for _ in range(3))
    state = randn(slots, 1, channels, dtype=torch.float32)

    def peer() -> Any:
        state.copy_(x.view(slots, length, -1)[:, -1:])
        return r.sigmoid() * v

    launch = sp.Launcher("channel_mix").bind(_cursors([length] * slots), state, r, v, x)
    return Case([launch], peer, partial(assert_close, x, tolerance=_TOLERANCE[dtype]), nbytes(r, v, x))


def _control_k(dtype: Any, slots: int, length: int, channels: int) -> Case:
    p = randn(channels, dtype=torch.float16 if dtype == torch.float32 else dtype).sigmoid()
    a, k = randn(slots, length, channels, dtype=dtype).sigmoid(), randn(slots, length, channels, dtype=dtype)
    old_k, launch = k.clone(), sp.Launcher("control_k_v7").bind(p, a, k)
    check = partial(assert_close, k, tolerance=_TOLERANCE[dtype])
    return Case([launch], lambda: torch.lerp(old_k, old_k * a, p.to(dtype)), check, nbytes(a, k, k))


def _time_first(dtype: Any, slots: int, length: int, channels: int) -> Case:
    shape = (slots * length, channels // 64, 64)
    u = randn(*shape[1:], dtype=torch.float16 if dtype == torch.float32 else dtype, scale=0.1)
    r, n, x = randn(*shape, dtype=dtype), randn(4, *shape, dtype=dtype), randn(*shape, dtype=dtype)
    old_x, launch = x.clone(), sp.Launcher("time_first_v7").bind(u, r, n, x)
    check = partial(assert_close, x, tolerance=2 * _TOLERANCE[dtype])  # the peer rounds every product
    return Case([launch], lambda: old_x.addcmul(n[1], (u * r * n[0]).sum(-1, True)), check, 5 * nbytes(x))


@lru_cache(maxsize=1)
def _random_model() -> tuple[dict[str, Any], Weights]:
    tensors = random_checkpoint(_MODEL, lambda shape: randn(*shape, dtype=torch.float16))
    return tensors, Weights({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, device="cuda")


def _decoding(slots: int) -> Case:
    tensors, weights = _random_model()
    state = weights.fresh_state(slots)
    decoder = Decoder(weights, state)
    tokens = torch.from_dlpack(decoder.tokens).random_(_MODEL.vocabulary)
    peer = TorchDecoder(_MODEL, tensors, torch.from_dlpack(state).normal_(), tokens)
    # Both sides round to f16 some 500 times on the way.
    check = partial(assert_close, torch.from_dlpack(decoder.logits), tolerance=3e-2)
    read = (tensor for name, tensor in tensors.items() if name != "emb.weight")  # of which a step reads a row
    return Case(decoder.launches, peer.step, check, nbytes(*read) + 2 * state.nbytes)


def _sweep() -> Iterator[Workload]:
    rng = random.Random(7)
    batches = [(1, 1), (96, 1), (64, 8), (1, 4000), (3, 700), (24, 200)]  # (sequences, the most tokens in one)
    for version, (slots, longest) in product((7, 7, 6, 5, 4), batches):
        dtype, heads = rng.choice([*DTYPES, "f16", "bf16"]), rng.choice([12, 16, 32, 40, 64])
        size = rng.choice([64, 64, 64, 64, 32, 128])
        lengths = [rng.randint(longest // 4 + 1, longest) for _ in range(slots)]
        name = f"time_mix_v{version} {dtype} {sum(lengths)} tokens in {slots} sequences, {heads} heads of {size}"
        yield Workload(name, _USUAL, partial(_time_mix, version, DTYPES[dtype], lengths, heads, size))
    mixed = partial(_time_mix, 7, torch.float16, [1] * 127 + [300], 32)
    yield Workload("time_mix_v7 f16 127 sequences x 1 token and one of 300, 32 heads", _USUAL, mixed)
    others = {
        "token_shift": _token_shift,
        "channel_mix": _channel_mix,
        "control_k_v7": _control_k,
        "time_first_v7": _time_first,
    }
    for kernel, make in others.items():
        for slots, length in [(rng.randint(1, 64), 1), (rng.randint(4, 8), rng.randint(500, 2000))]:
            dtype, channels = rng.choice(list(DTYPES)), rng.choice([768, 2048, 2560, 4096])
            name = f"{kernel} {dtype} {slots}x{length}x{channels}"
            yield Workload(name, "PyTorch", partial(make, DTYPES[dtype], slots, length, channels))


_STEP = "RWKV-7 1.5B f16, a decoding step at batch"
WORKLOADS = [
    Workload("rwkv7 8x4096", _USUAL, partial(_time_mix_v7, 8, 4096)),
    Workload("rwkv7 1x4096", _USUAL, partial(_time_mix_v7, 1, 4096)),
    Workload("rwkv7 256x1", _USUAL, partial(_time_mix_v7, 256, 1), 1.00, 1.05),
    Workload(f"{_STEP} 1", "plain PyTorch", partial(_decoding, 1), 0.60, 0.75, against_copy=True),
    Workload(f"{_STEP} 64", "plain PyTorch", partial(_decoding, 64), against_copy=True),
]
SWEEP = list(_sweep())
