"""A whole linear layer: a product with its bias, activation, gate and residual."""
