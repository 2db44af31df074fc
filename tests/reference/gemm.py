import numpy as np


def product(lhs, rhs):
    return lhs.astype(np.float64) @ rhs.astype(np.float64)


def tolerance(dtype, reduction):
    """For `assert_close`, by the type of the output."""
    return {"float64": 1e-12, "float32": 2e-5 * max(1, reduction / 4096), "float16": 2e-3, "bfloat16": 1.6e-2}[
        np.dtype(dtype).name
    ]
