"""Quantisation, and the products of layers whose weights are 16-bit, int8 or NF4."""
