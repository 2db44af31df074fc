"""What decoders do between their products."""

from singe_ptx.arguments.layout import Layout
from singe_ptx.kernels.decoder.samples import cache_sample, rope_sample

from . import Calls

# Query heads, key heads, head size and whether heads are normed, of Llama 3 8B and 1B, Qwen3 0.6B and SmolLM2 135M.
HEADS = [(32, 8, 128, False), (32, 8, 64, False), (16, 8, 128, True), (9, 3, 64, False)]


def calls() -> Calls:
    array = Layout.compact
    for heads, key_heads, size, is_normed in HEADS:
        turned = rope_sample(32, heads, key_heads, size, "bf16", "f32", "i32")
        norms = dict.fromkeys(("q_norm", "k_norm") if is_normed else (), array("bf16", size))
        yield "rope", turned | norms | cache_sample(32, key_heads, size, "bf16", "bf16", "i32")
        for tokens in 1, 8192:
            rows = dict.fromkeys(("input", "output", "residual"), array("bf16", tokens, heads * size))
            yield "add_rms_norm", rows | {"weight": array("bf16", heads * size)}
