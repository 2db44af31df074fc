"""The activations that callers may name. ptx/lib/activations.ptx computes them."""

ACTIVATIONS = (
    "none",
    "relu",
    "squared_relu",
    "gelu",
    "silu",
    "sigmoid",
    "tanh",
    "softplus",
    "stable_exp",
    "opposite_exp",
)
