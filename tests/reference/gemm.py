import numpy as np

from tests.reference.precision import TOLERANCE


def product(lhs, rhs):
    return lhs.astype(np.float64) @ rhs.astype(np.float64)


def tolerance(dtype, reduction):
    """For `assert_close`, by the type of the output."""
    own = {"float64": 1e-12, "float32": TOLERANCE["float32"] * max(1, reduction / 4096)}
    return (TOLERANCE | own)[np.dtype(dtype).name]
