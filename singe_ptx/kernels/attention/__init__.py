"""Attention over dense, packed and paged keys, and the merging of its results."""
