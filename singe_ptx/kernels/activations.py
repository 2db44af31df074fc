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
    "gelu_tanh",
)
GATES = (*ACTIVATIONS, "clamped_swiglu")  # of an expert; the last changes the other factor too
