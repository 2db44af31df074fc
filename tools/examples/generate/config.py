"""What a Hugging Face config.json says about a decoder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ARCHITECTURES = "llama", "mistral", "qwen2", "qwen3"
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds no JSON object")
    return content


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    windows: tuple[int, ...]  # for each layer, how far back it sees, or 0 for no limit
    max_positions: int
    rope: dict[str, Any]
    eps: float = 1e-5
    activation: str = "silu"
    has_head_norms: bool = False
    is_tied: bool = False
    quantization: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> "Config":
        stored = read_json(path)
        try:
            return cls._of(stored)
        except KeyError as error:
            raise ValueError(f"{path} lacks {error}") from None

    @classmethod
    def _of(cls, stored: dict[str, Any]) -> "Config":
        rope = {"rope_theta": stored.get("rope_theta", 1e4)} | (
            stored.get("rope_parameters") or stored.get("rope_scaling") or {}
        )
        rope["rope_type"] = rope.get("rope_type") or rope.get("type", "default")
        kind, activation = stored["model_type"], stored.get("hidden_act", "silu")
        for what, value, known in (
            ("architecture", kind, ARCHITECTURES),
            ("activation", activation, _ACTIVATIONS),
            ("RoPE scaling", rope["rope_type"], ("default", "linear", "llama3")),
        ):
            if value not in known:
                raise ValueError(f"the {what} {value!r} is not supported; only these are: {', '.join(known)}")
        hidden, heads = stored["hidden_size"], stored["num_attention_heads"]
        return cls(
            vocabulary=stored["vocab_size"],
            hidden=hidden,
            inner=stored["intermediate_size"],
            heads=heads,
            key_heads=stored.get("num_key_value_heads") or heads,
            head_size=stored.get("head_dim") or hidden // heads,
            windows=tuple(_window(stored, layer) for layer in range(stored["num_hidden_layers"])),
            max_positions=stored["max_position_embeddings"],
            rope=rope,
            eps=stored["rms_norm_eps"],
            activation=_ACTIVATIONS[activation],
            has_head_norms=kind == "qwen3",
            is_tied=stored.get("tie_word_embeddings", False),
            quantization=stored.get("quantization_config"),
        )

    def cos_sin(self, positions: int) -> np.ndarray:
        """The table that `rope` takes."""
        rope = self.rope
        frequencies = float(rope["rope_theta"]) ** -(np.arange(0, self.head_size, 2) / self.head_size)
        if rope["rope_type"] == "linear":
            frequencies /= rope["factor"]
        elif rope["rope_type"] == "llama3":  # slows the pairs that turned little within the length first trained on
            turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
            frequencies *= np.interp(
                turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1]
            )
        angles = np.arange(positions)[:, None] * frequencies
        return np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)


def _window(stored: dict[str, Any], layer: int) -> int:
    if kinds := stored.get("layer_types"):
        slides = kinds[layer] == "sliding_attention"
    else:
        is_late = stored.get("use_sliding_window") and layer >= stored.get("max_window_layers", 0)
        slides = stored["model_type"] == "mistral" or is_late
    return (slides and stored.get("sliding_window")) or 0
