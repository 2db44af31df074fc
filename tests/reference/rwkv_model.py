"""RWKV-4 and RWKV-7 in float64, straight from a checkpoint, one token of one sequence at a time."""

import numpy as np

from tests.reference.rwkv import sigmoid


def run(checkpoint, tokens):
    """The logits after each token, and the final state as (layers, rows, channels)."""
    tensors = {
        name: np.squeeze(array.astype(np.float64), (0, 1) if array.ndim == 3 else ())
        for name, array in checkpoint.items()
    }
    layers = sum(name.endswith("ln1.weight") for name in tensors)
    blocks = [_within(tensors, f"blocks.{layer}.") for layer in range(layers)]
    is_v7 = "att.r_k" in blocks[0]
    state = np.zeros((layers, blocks[0]["att.r_k"].shape[1] + 2 if is_v7 else 5, tensors["emb.weight"].shape[1]))
    if not is_v7:
        state[:, 3] = -np.inf
    logits = []
    for token in tokens:
        h, values = _norm(blocks[0], "ln0", tensors["emb.weight"][token]), []
        for block, rows in zip(blocks, state, strict=True):
            att, ffn = _within(block, "att."), _within(block, "ffn.")
            y = _norm(block, "ln1", h)
            h = h + att["output.weight"] @ (_time_v7(att, rows, y, values) if is_v7 else _time_v4(att, rows, y))
            rows[0], y = y, _norm(block, "ln2", h)
            h = h + (_channel_v7 if is_v7 else _channel_v4)(ffn, rows[-1], y)
            rows[-1] = y
        logits.append(tensors["head.weight"] @ _norm(tensors, "ln_out", h))
    return np.array(logits), state


def _within(tensors, prefix):
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}


def _standardized(x, eps):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def _norm(tensors, name, x):
    return _standardized(x, 1e-5) * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def _project_v4(part, name, last, y):
    return part[f"{name}.weight"] @ (last + (y - last) * part[f"time_mix_{name[0]}"])


def _time_v4(att, rows, y):
    k, v, r = (_project_v4(att, name, rows[0], y) for name in ("key", "value", "receptance"))
    numerator, denominator = rows[1:3] * np.exp(rows[3])
    now, log_decay = np.exp(att["time_first"] + k), -np.exp(att["time_decay"])
    rows[3] = np.maximum(rows[3] + log_decay, k)
    rows[1] = (np.exp(log_decay) * numerator + np.exp(k) * v) / np.exp(rows[3])
    rows[2] = (np.exp(log_decay) * denominator + np.exp(k)) / np.exp(rows[3])
    return sigmoid(r) * (numerator + now * v) / (denominator + now)


def _channel_v4(ffn, last, y):
    hidden = np.maximum(_project_v4(ffn, "key", last, y), 0) ** 2
    return sigmoid(_project_v4(ffn, "receptance", last, y)) * (ffn["value.weight"] @ hidden)


def _time_v7(att, rows, y, values):
    y_r, y_w, y_k, y_v, y_a, y_g = (y + (rows[0] - y) * att[f"x_{name}"] for name in "rwkvag")
    r, k, v = att["receptance.weight"] @ y_r, att["key.weight"] @ y_k, att["value.weight"] @ y_v
    decay = np.exp(-np.exp(-0.5) * sigmoid(att["w0"] + np.tanh(y_w @ att["w1"]) @ att["w2"]))
    a = sigmoid(att["a0"] + y_a @ att["a1"] @ att["a2"])
    kappa, k = k * att["k_k"], k * (1 + (a - 1) * att["k_a"])
    if values:
        v = v + (values[0] - v) * sigmoid(att["v0"] + y_v @ att["v1"] @ att["v2"])
    values.append(v)
    size, x = att["r_k"].shape[1], np.zeros_like(y)
    for head, u in enumerate(att["r_k"]):
        part = slice(head * size, (head + 1) * size)
        unit = kappa[part] / np.linalg.norm(kappa[part])
        transition = np.diag(decay[part]) - np.outer(a[part] * unit, unit)
        rows[1:-1, part] = transition @ rows[1:-1, part] + np.outer(k[part], v[part])
        x[part] = _standardized(r[part] @ rows[1:-1, part], 64e-5) * att["ln_x.weight"][part] + att["ln_x.bias"][part]
        x[part] += np.sum(u * r[part] * k[part]) * v[part]
    return x * (sigmoid(y_g @ att["g1"]) @ att["g2"])


def _channel_v7(ffn, last, y):
    return ffn["value.weight"] @ np.maximum(ffn["key.weight"] @ (y + (last - y) * ffn["x_k"]), 0) ** 2
