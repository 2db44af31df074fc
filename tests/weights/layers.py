"""A checkpoint of each kind that the kernels tell apart."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from singe_ptx import weights
from tests.reference import checkpoints as stored

F16, BF16, F32 = np.float16, bfloat16, np.float32
TOLERANCE = {F16: 4e-3, BF16: 2.4e-2}

KINDS = {
    "symmetric": partial(stored.pack_quantized, dtype=BF16),
    "act-order": lambda n, k, **more: stored.gptq(n, k, groups=stored.shuffled_groups(k, 128), **more),
    "groups of 32": partial(stored.pack_quantized, group=32, dtype=F32, symmetric=False),
    "nf4": stored.bitsandbytes,
    "mxfp4": stored.mxfp4,
    "fp8 by row": stored.float_quantized,
    "fp8 by block": stored.fp8,
}


def load(checkpoint, device, **options):
    return weights.from_checkpoint(checkpoint.tensors, checkpoint.config, device, **options)


def assert_holds(weight, exact):
    """Each weight is one product of f32 values, rounded once."""
    assert weight.shape == exact.shape
    np.testing.assert_array_equal(weight.dequantize(F32).numpy(), exact.astype(F32))
