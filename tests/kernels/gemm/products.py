"""Running a dense product beside its float64 reference."""

import numpy as np

from singe_ptx.dtypes import NUMPY
from singe_ptx.kernels import registry
from tests.harness import assert_close, assert_same_bits, laid_out, poisoned, random, run
from tests.reference.gemm import product, tolerance


def dtypes_of(name):
    """Of the output and of the inputs."""
    out, lhs, *_ = registry.find(name).arrays
    return NUMPY[out.dtypes[0]], NUMPY[lhs.dtypes[0]]


def check(device, name, m, n, k, transposes=(0, 0), pad=0, offset=0, batches=2, valid=None, alpha=-1.5, beta=0.25):
    """For any kernel with transpose flags. `valid` is masked_rows. Returns the plan."""
    out_dtype, dtype = dtypes_of(name)
    batch = (len(valid) if valid else batches,) if "bmm" in name else ()
    lhs, rhs = random((*batch, m, k), dtype, 1), random((*batch, k, n), dtype, 2)
    before, exact, extra = poisoned((*batch, m, n), out_dtype), product(lhs, rhs), {}
    due = np.ones(exact.shape, bool)
    if "alpha_beta" in name:
        extra = {"alpha": alpha, "beta": beta}
        before = random(exact.shape, out_dtype, 3) if beta else before
        exact = alpha * exact + (beta * before.astype(np.float64) if beta else 0)
    if "masked" in name:
        extra = {"masked_rows": np.array(valid or [m - m // 3] * batches, np.int32)}
        due &= (np.arange(m) < extra["masked_rows"][:, None])[..., None]
    out = laid_out(before, pad, offset)
    stored = [
        laid_out(each.swapaxes(-1, -2) if flag else each, pad, offset)
        for each, flag in zip((lhs, rhs), transposes, strict=True)
    ]
    plan = run(device, name, out, *stored, transpose_lhs=transposes[0], transpose_rhs=transposes[1], **extra)
    assert_close(out[due], exact[due], tolerance(out_dtype, k))
    assert_same_bits(out[~due], before[~due])
    return plan
