"""Element types. Inside the package they go by the short names that the kernels use, such as "bf16"."""

from typing import Any

import ml_dtypes
import numpy as np

from .errors import ArgumentError

NUMPY: dict[str, np.dtype] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "bool": np.dtype(np.bool_),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}

HALF = ("f16", "bf16")
FLOAT = (*HALF, "f32")
ANY = tuple(NUMPY)

_SHORT_NAMES = {dtype: name for name, dtype in NUMPY.items()}


def short_name(dtype: Any) -> str:
    """The short name of a NumPy, ml_dtypes or torch dtype."""
    try:
        if type(dtype).__module__ == "torch":
            dtype = str(dtype).removeprefix("torch.")
        return _SHORT_NAMES[np.dtype(dtype)]
    except (KeyError, TypeError, ValueError):
        supported = ", ".join(known.name for known in NUMPY.values())
        raise ArgumentError(f"expected one of the dtypes {supported}; got {dtype}") from None
