"""The fp8 layers of Llama 3 8B and DeepSeek-V3."""

from itertools import product

from singe_ptx.kernels.fp8.samples import layer_sample

from . import Calls


def calls() -> Calls:
    for tokens, (k, n, by_channel) in product((1, 200, 700, 8192), [(4096, 28672, True), (7168, 4096, False)]):
        yield "linear_fp8", layer_sample(tokens, k, n, by_channel)
        yield "linear_fp8", layer_sample(tokens, k, n, by_channel, gated=True) | {"act": "silu"}
