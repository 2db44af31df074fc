"""Element types. Inside the package they go by the short names that the kernels use, such as "bf16"."""

import importlib
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .errors import ArgumentError

# As NumPy, ml_dtypes and torch name them, and their sizes.
_TYPES = {
    "f16": ("float16", 2),
    "bf16": ("bfloat16", 2),
    "f32": ("float32", 4),
    "f64": ("float64", 8),
    "f8e4m3": ("float8_e4m3fn", 1),
    "f8e5m2": ("float8_e5m2", 1),
    "bool": ("bool", 1),
    **{f"{kind[0]}{8 * size}": (f"{kind}{8 * size}", size) for kind in ("int", "uint") for size in (1, 2, 4, 8)},
}
LONG_NAMES = {name: long_name for name, (long_name, _) in _TYPES.items()}
SHORT_NAMES = {long_name: name for name, long_name in LONG_NAMES.items()}
ITEMSIZE = {name: size for name, (_, size) in _TYPES.items()}

HALF = ("f16", "bf16")
FLOAT = (*HALF, "f32")
INDEX = ("i32", "u32", "i64")
ANY = tuple(_TYPES)


class _NumpyTypes(Mapping[str, np.dtype]):
    """Looked up on demand: ml_dtypes can take longer to import than all the rest, and tensors never need it."""

    def __getitem__(self, name: str) -> np.dtype:
        return _numpy_type(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_TYPES)

    def __len__(self) -> int:
        return len(_TYPES)


@cache
def _numpy_type(name: str) -> np.dtype:
    module = importlib.import_module("ml_dtypes") if name in ("bf16", "f8e4m3", "f8e5m2") else np
    return np.dtype(getattr(module, LONG_NAMES[name]))


NUMPY = _NumpyTypes()


def short_name(dtype: Any) -> str:
    """The short name of a NumPy, ml_dtypes or torch dtype."""
    try:
        return _short_name(dtype)
    except (KeyError, TypeError, ValueError):
        raise ArgumentError(f"expected one of the dtypes {', '.join(SHORT_NAMES)}; got {dtype}") from None


@lru_cache(maxsize=256, typed=True)
def _short_name(dtype: Any) -> str:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in SHORT_NAMES:
        return SHORT_NAMES[dtype]
    return SHORT_NAMES[np.dtype(dtype).name if np.dtype(dtype).isnative else ""]
