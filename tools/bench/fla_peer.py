"""RWKV-7's time mix in flash-linear-attention, as a peer."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch


def _fits(config: Any) -> bool:
    return bool(config.num_warps <= 8 and config.num_stages <= 3 and max(config.kwargs.values(), default=0) <= 64)


@cache
def _kernels() -> Any:
    """Its autotuning would compile for many minutes, so it loses the settings that are too large for a head of 64."""
    from triton.runtime.autotuner import Autotuner

    def prune(tuner: Any, arguments: Any, original: Any = Autotuner.prune_configs) -> Any:
        configs = original(tuner, arguments)
        return [each for each in configs if not tuner.base_fn.__module__.startswith("fla.") or _fits(each)] or configs

    Autotuner.prune_configs = prune
    from fla.ops import rwkv7

    return rwkv7


def time_mixes(slots: int, state: Any, r: Any, w: Any, n: Any) -> dict[str, Callable[[], Any]]:
    """For sequences of one length, in our layouts. Each returns x and the matrices, and leaves `state` as it is.

    The logarithm of the decay and the vectors that erase are made beforehand, where our kernel makes them itself.
    """
    r, w, k, v, a, kappa = (each.unflatten(0, (slots, -1)) for each in (r, w, *n))
    matrices = state[:, 1:].unflatten(2, r.shape[2:]).transpose(1, 2).contiguous()
    common, erasing = (r, (-0.60653066 * w.float().sigmoid()).to(w.dtype), k, v), (-kappa, kappa * a)

    def run(name: str, *vectors: Any, **options: Any) -> tuple[Any, Any]:
        function = getattr(_kernels(), name)
        x, after = function(*common, *vectors, scale=1.0, initial_state=matrices, output_final_state=True, **options)
        return x.flatten(0, 1), torch.transpose(after, 1, 2)

    if r.shape[1] > 1:
        return {"fla": partial(run, "chunk_rwkv7", *erasing, safe_gate=True, chunk_size=64)}
    return {
        "fla #given a and b": partial(run, "fused_recurrent_rwkv7", *erasing),
        "fla #given kappa": partial(run, "fused_mul_recurrent_rwkv7", kappa, a),
    }
