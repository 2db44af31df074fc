"""Attention for the models of Hugging Face's `transformers`. `torch_ops` exports it, and has made its operator."""

from typing import Any

import torch

from .errors import ArgumentError

NAME = "singe"


def register_with_transformers() -> None:
    """Lets a model be loaded with `attn_implementation="singe"`, for inference."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])


def _attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Any = None,
    position_bias: Any = None,
    **_: Any,
) -> tuple[Any, None]:
    """Takes [batch, head, token, size], and gives [batch, token, head, size] and no weights.

    The mask is the one made for "sdpa". It has the padding and any window, and is None if causality says it all.
    """
    if dropout:
        raise ArgumentError(f'attention "{NAME}": dropout: expected 0, as after model.eval(); got {dropout}')
    queries, keys, causal = query.shape[2], key.shape[2], False
    if (
        attention_mask is None
        and queries > 1
        and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    ):
        keys, causal = queries, True  # any further keys are the unused part of a static cache
    mask = attention_mask if position_bias is None else _with_bias(attention_mask, position_bias)
    batch = max(query.shape[0], key.shape[0])
    # Under autocast the rotated queries and keys may be wider than the values.
    q, k, v = (each.to(value.dtype).expand(batch, -1, -1, -1).transpose(1, 2) for each in (query, key, value))
    (output,) = torch.ops.singe_ptx.attention.default(
        q,
        k[:, :keys],
        v[:, :keys],
        mask=None if mask is None else mask[..., :keys],
        scale=scaling,
        causal=causal,
        softcap=softcap,
        sinks=None if s_aux is None else s_aux.float().flatten(),
    )
    return output, None


def _with_bias(mask: Any, bias: Any) -> Any:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask
