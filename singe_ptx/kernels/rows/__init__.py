"""Sums, means, softmax, norms and top-k."""
