"""Linear layers with a QuantizedWeight."""

from itertools import product

from singe_ptx.kernels.linear.samples import layer_sample
from singe_ptx.kernels.packed.samples import sample_packings

from . import Calls
from .products import LINEAR, TOKENS


def calls() -> Calls:
    for number, ((k, n), tokens) in enumerate(product(LINEAR[::3], TOKENS)):
        packings = sample_packings(n, k)
        yield "linear", layer_sample(tokens, k, n) | {"weight": packings[number % len(packings)].layout()}
