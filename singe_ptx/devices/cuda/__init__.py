"""The CUDA device: the only importer of cuda.bindings."""
