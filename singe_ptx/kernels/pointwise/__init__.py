"""Elementwise, broadcast, lookup and copy kernels: all of them are ptx/pointwise/map.ptx."""
