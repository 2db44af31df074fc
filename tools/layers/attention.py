"""Attention layers."""

from itertools import product

from singe_ptx.kernels.attention.samples import dense_sample, paged_sample

from . import Calls

# Query heads, key heads and size, of Llama 3 1B and 8B, Phi-3 and Gemma 3.
HEADS = [(32, 8, 64), (32, 8, 128), (32, 32, 96), (16, 8, 256)]


def calls() -> Calls:
    for (heads, key_heads, size), (batch, tokens) in product(HEADS, [(1, 1), (48, 48), (1, 700), (48, 700)]):
        yield "paged_attention", paged_sample(batch, tokens, 16384, size, heads=(heads, key_heads))
        yield "attention", dense_sample(batch, tokens, 700, size, heads=(heads, key_heads)) | {"causal": True}
