"""The floating-point types of the kernels, and the error that the contracts allow a result of each."""

import numpy as np
from ml_dtypes import bfloat16

DTYPES = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5}  # by the dtype's name, for `assert_close`
