"""The recurrent kernels of RWKV-4 to RWKV-7."""
