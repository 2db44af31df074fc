"""Times the kernels beside their peers on a GPU: `python -m tools.bench [PATTERN...]`."""
