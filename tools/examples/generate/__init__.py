"""Text from a trained language model, on our kernels alone."""
