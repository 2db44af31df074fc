"""Humming, vLLM's kernel for integer weights, as a peer."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch


def products(x: Any, codes: Any, scales: Any) -> dict[str, Callable[[], Any]]:
    """If it is installed. `codes` are bytes that hold one weight or two, and there is a scale for every 128 weights."""
    if not find_spec("humming"):
        return {}
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    scheme = {"dtype": f"int{8 * codes.shape[1] // x.shape[1]}", "group_size": 128}
    layer = HummingLayer(len(codes), x.shape[1], scheme, torch_dtype=x.dtype).cuda()
    layer.load_from_tensors({"weight": codes.view(torch.int32), "weight_scale": scales})
    layer.transform()
    # Its own choice for this count. Left to itself, it would first compile those for every count.
    return {"Humming": partial(layer, x, tuning_config=get_heuristics_config(layer.humming_config, len(x)))}
