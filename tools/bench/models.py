"""Whole models of Llama 3's shapes, with random weights, through the generation example."""

import time
from typing import Any

import numpy as np
import torch

import singe_ptx as sp
from singe_ptx import weights
from tools.examples.generate.engine import Engine
from tools.examples.generate.model import Layer, Linear, Model

from .report import Row
from .workload import randn
from .workloads.decoder import config_of, layer_weights

_PROMPT_TOKENS = _STEPS = 128
_MODELS = ("1B", None), ("8B", None), ("8B", "fp8"), ("8B", "int4")


def _model(name: str, format: str | None) -> Model:
    def placed(tensor: Any) -> Any:
        if tensor.ndim == 1:
            return sp.to_device(tensor)
        return Linear(weights.quantize(tensor, format) if format else sp.to_device(tensor))

    config = config_of(name)
    layers = [Layer(*map(placed, layer_weights(name))) for _ in config.windows]
    embedding = sp.to_device(randn(config.vocabulary, config.hidden, dtype=torch.bfloat16, scale=config.hidden**-0.5))
    return Model(config, embedding, layers, layers[0].mlp_norm, Linear(embedding))


def _generation(model: Model, batch: int) -> Row:
    """By the host's clock, with sampling and the reading of the text. The first of two runs only warms up."""
    prompts = np.random.default_rng(0).integers(model.config.vocabulary, size=(batch, _PROMPT_TOKENS)).tolist()
    for _ in range(2):
        engine = Engine(model, prompts, _STEPS, top_k=50, top_p=0.9)
        sp.get_device().synchronize()
        started = time.perf_counter()
        count = sum(1 for _ in engine.generate())
        seconds = time.perf_counter() - started
    if not np.isfinite(engine.logits.numpy()).all():
        raise AssertionError("the model's logits are not finite")
    return {"batch": batch, "tokens_per_second": count / seconds, "bytes_per_second": engine.bytes_read() / seconds}


def whole_models() -> list[Row]:
    from tools.examples.generate.__main__ import peak_bandwidth

    from .timing import copy_bytes_per_second

    rows = []
    for name, format in _MODELS:
        model, limits = _model(name, format), {"peak": peak_bandwidth(), "copy": copy_bytes_per_second()}
        rows += [{"name": f"{name}, {format or 'bf16'}", **_generation(model, batch), **limits} for batch in (1, 32)]
    return rows
