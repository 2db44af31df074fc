"""The names and parameters of the RWKV kernels."""

from functools import partial

from ...dtypes import FLOAT, HALF
from ..signature import Array, Kernel, Scalar
from . import plan, problem, samples
from .plan_time_mix import plan_time_mix, plan_time_mix_v4

_CURSORS = Array("cursors", ("u32", "i32"))
_STATE = Array("state", ("f32",), "inout")
_X = Array("x", FLOAT, "inout")


def _floats(*names: str) -> tuple[Array, ...]:
    return tuple(Array(name, FLOAT) for name in names)


def _options(dtypes: tuple[str, ...], *names: str) -> tuple[Array, ...]:
    return tuple(Array(name, dtypes, default=None, keyword_only=True) for name in names)


_NORM = _options(HALF, "norm_weight", "norm_bias")
_WITH_BONUS = (_CURSORS, Array("time_decay", ("f32",)), Array("time_first", ("f32",)), _STATE, *_floats(*"kvr"), _X)

KERNELS = [
    Kernel(
        "token_shift",
        "output = each token's input mixed with the one before it in its sequence",
        (
            *(_CURSORS, *_floats("time_mix"), Array("state", ("f32",)), *_floats("input")),
            *(Array("output", FLOAT, "out"), Scalar("reversed", "bool", False)),
            *_NORM,
            Scalar("eps", "f32", 1e-5, keyword_only=True),
            Array("saved", ("f32",), "inout", ("state",), default=None, keyword_only=True),
        ),
        problem.describe_token_shift,
        plan.plan_token_shift,
        samples.token_shift_samples,
    ),
    Kernel(
        "time_mix_v4",
        "x = sigmoid(r) * the mean of each sequence's values so far, weighted by their decayed e^k (RWKV-4)",
        _WITH_BONUS,
        problem.describe_time_mix_v4,
        plan_time_mix_v4,
        samples.time_mix_v4_samples,
    ),
    Kernel(
        "time_mix_v5",
        "x = r (M + u k' v), then M = d M + k' v, for each head and token (RWKV-5)",
        _WITH_BONUS,
        problem.describe_time_mix_v5,
        plan_time_mix,
        partial(samples.time_mix_samples, 5),
    ),
    Kernel(
        "time_mix_v6",
        "x = r (M + u k' v), then M = d M + k' v, for each head and token, with a d for each token (RWKV-6)",
        _WITH_BONUS,
        problem.describe_time_mix_v6,
        plan_time_mix,
        partial(samples.time_mix_samples, 6),
    ),
    Kernel(
        "time_mix_v7",
        "M = d M - (a kappa)' (kappa M) + k' v, then x = r M, for each head and token; n stacks k, v, a, kappa",
        (_CURSORS, _STATE, *_floats(*"rwn"), _X),
        problem.describe_time_mix_v7,
        plan_time_mix,
        partial(samples.time_mix_samples, 7),
    ),
    Kernel(
        "time_first_v7",
        "x += v * sum(u * r * k), for each head and token; n stacks k, v and two unused planes",
        (
            *(Array("u", HALF), *_floats(*"rn"), _X),
            *_NORM,
            Scalar("eps", "f32", 64e-5, keyword_only=True),
            *_options(FLOAT, "gate"),
        ),
        problem.describe_time_first,
        plan.plan_time_first,
        samples.time_first_samples,
    ),
    Kernel(
        "control_k_v7",
        "k *= 1 + p * (a - 1)",
        (
            *(Array("p", HALF), *_floats("a"), Array("k", FLOAT, "inout")),
            *(Array("kappa", FLOAT, "out", default=None, keyword_only=True), *_options(HALF, "kappa_weight")),
            *(Array("v", FLOAT, "inout", default=None, keyword_only=True), *_options(FLOAT, "first_v", "v_share")),
        ),
        problem.describe_control_k,
        plan.plan_control_k,
        samples.control_k_samples,
    ),
    Kernel(
        "channel_mix",
        "saves each sequence's last x to its state, then x = sigmoid(r) * v",
        (_CURSORS, _STATE, *_floats(*"rv"), _X),
        problem.describe_channel_mix,
        plan.plan_channel_mix,
        partial(samples.channel_mix_samples, "r v x"),
    ),
    Kernel(
        "channel_mix_v7",
        "saves each sequence's last x to its state, then x = v",
        (_CURSORS, _STATE, *_floats("v"), _X),
        problem.describe_channel_mix,
        plan.plan_channel_mix,
        partial(samples.channel_mix_samples, "v x"),
    ),
]
