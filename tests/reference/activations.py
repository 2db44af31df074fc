"""The activations in float64."""

import math

import numpy as np

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


_FORMS = {
    "none": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "squared_relu": lambda z: np.maximum(z, 0) ** 2,
    "gelu": lambda z: z * _erfc(-z / math.sqrt(2)) / 2,
    "gelu_tanh": lambda z: z * _sigmoid(2 * math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)),
    "silu": lambda z: z * _sigmoid(z),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "softplus": lambda z: np.logaddexp(z, 0),
    "stable_exp": lambda z: np.exp(-np.exp(z)),
    "opposite_exp": lambda z: -np.exp(z),
}


def activate(name, z):
    with np.errstate(all="ignore"):
        return _FORMS[name](np.asarray(z).astype(np.float64))
