"""The elementwise operations in float64, and the contracts' measures of error."""

import ml_dtypes
import numpy as np

from tests.reference.precision import TOLERANCE

from .activations import activate

BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
F32_ULPS = {"neg": 0, "relu": 0, "exp": 4, "log": 4, "sqrt": 4, "tanh": 4, "sigmoid": 8, "silu": 8, "gelu": 8}

_UFUNCS = {**BINARY, "neg": np.negative, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}


def wide(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64)


def gated(x, act="silu"):
    gate, factor = np.split(wide(x), 2, -1)
    return activate(act, gate) * factor


def apply(name, *operands):
    with np.errstate(all="ignore"):
        return _UFUNCS[name](*map(wide, operands)) if name in _UFUNCS else activate(name, *operands)


def ulp(values, dtype):
    info = ml_dtypes.finfo(dtype)
    _, exponent = np.frexp(np.maximum(np.abs(np.nan_to_num(values)), float(info.smallest_normal)))
    return np.ldexp(float(info.eps), exponent - 1)


def rounded(exact, dtype):
    """To nearest even, in one step: a cast to bfloat16 would round to float32 first."""
    with np.errstate(all="ignore"):
        spacing = ulp(exact, dtype)
        return (np.rint(exact / spacing) * spacing).astype(dtype)


def ulps_off(got, exact):
    """The representable values from each result to the correctly rounded one. NaN and infinities must be matched."""
    expected = rounded(exact, got.dtype)
    distance = np.abs(_rank(got) - _rank(expected))
    got, expected = wide(got), wide(expected)
    matches = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.where(np.isfinite(got) & np.isfinite(expected), distance, np.where(matches, 0, np.inf))


def unary_excess(name, a, got):
    """By how many ulp each result passes its bound; 0 or less is right."""
    exact, is_f32 = apply(name, a), got.dtype == np.float32
    excess = ulps_off(got, exact) - (F32_ULPS[name] if is_f32 else min(F32_ULPS[name], 1))
    a, got = wide(a), wide(got)
    with np.errstate(invalid="ignore"):
        error = np.abs(got - exact)
    if name == "gelu":
        excess[(a > -16) & (a < -1) & (error <= 2.0**-20) & (got <= 0)] = 0
        excess[np.isfinite(a) & (a <= -16) & (got != 0)] = np.inf
    if name == "silu" and is_f32:
        excess[(a < -87) & (error <= 2.0**-119) & (got <= 0)] = 0
    return excess


def tensor_bound(exact, dtype):
    """The error allowed to the tensor kernels."""
    rms = np.sqrt(np.mean(exact**2)) if exact.size else 0
    return TOLERANCE[np.dtype(dtype).name] * (np.abs(exact) + rms) + ulp(exact, dtype)


def _rank(values):
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & (2 ** (8 * values.itemsize - 1) - 1)), bits)
