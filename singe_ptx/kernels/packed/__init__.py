"""The kernels of a QuantizedWeight: those that pack it, and its products in `linear` and `moe_layer`."""
