"""cvt."""

import numpy as np

from .. import numerics
from ..decoding import DTYPES, INTEGERS, Decoder, Run, Table
from ..numerics import F32, ROUNDINGS, TO_INTEGER, Sum
from .floating import finishing, format_of, packed, widened

_TO_WHOLE = tuple(f"{mode}i" for mode in ROUNDINGS)


def _integer_to_integer(d: Decoder, result: str, source: str) -> Run:
    if not d.take("sat"):
        return d.compute(lambda a: a, result, source)
    ranges = np.iinfo(DTYPES[result]), np.iinfo(DTYPES[source])
    low, high = max(each.min for each in ranges), min(each.max for each in ranges)
    return d.compute(lambda a: np.clip(a, low, high), result, source)


def _float_to_integer(d: Decoder, result: str, source: str) -> Run:
    to_whole, flush, dtype = TO_INTEGER[d.need(*_TO_WHOLE)[:2]], bool(d.take("ftz")), DTYPES[result]
    d.drop("sat")  # it always saturates
    limits = np.iinfo(dtype)
    for_nan = np.array([2 ** (limits.bits - 1) if source == "f64" or limits.bits == 64 else 0], np.uint64).astype(dtype)

    def convert(a: np.ndarray) -> np.ndarray:
        whole = np.maximum(to_whole(widened(a, source, flush).astype(np.float64)), limits.min)
        return np.where(
            whole != whole, for_nan, np.where(whole >= limits.max, dtype.type(limits.max), whole.astype(dtype))
        )

    return d.compute(convert, result, source)


def _integer_to_float(d: Decoder, result: str, source: str) -> Run:
    format, mode = format_of(result), d.need(*ROUNDINGS)
    finish = finishing(d, format, bool(d.take("ftz"))) or (lambda values: values)

    def convert(a: np.ndarray) -> np.ndarray:
        if a.itemsize < 8:
            total = Sum(a.astype(np.float64))
        else:
            total = numerics.two_sum((a >> 32 << 32).astype(np.float64), (a & 0xFFFF_FFFF).astype(np.float64))
        return finish(numerics.rounded(total, format, mode))

    return d.compute(convert, result, source)


def _float_to_float(d: Decoder, result: str, source: str) -> Run:
    format, flush, finite = format_of(result), bool(d.take("ftz")), bool(d.take("satfinite"))
    whole, mode = d.take(*_TO_WHOLE), d.take(*ROUNDINGS, "rna") or "rn"
    finish = finishing(d, format, flush and format is F32) or (lambda values: values)
    from_two = result.endswith("x2") and not source.endswith("x2")
    if source == "bf16" and result == "f32" and not (flush or whole):  # a shift, which keeps a NaN's bits
        return d.compute(lambda a: finish((a.astype(np.uint32) << 16).view(np.float32)), result, "b16")

    def convert(*operands: np.ndarray) -> np.ndarray:
        values = np.stack(np.broadcast_arrays(*operands[::-1]), axis=1) if from_two else operands[0]
        values = widened(values, source, flush and source == "f32")
        if whole:
            values = TO_INTEGER[whole[:2]](values)
        narrowed = finish(numerics.rounded(Sum(values), format, mode, finite))
        if source == "f64" or result == "tf32":  # these keep what fits of a NaN's bits
            narrowed = np.where(values != values, values.astype(format.dtype), narrowed)
        if result == "tf32":
            return (narrowed.view(np.uint32) & 0xFFFF_E000).view(np.float32)
        return packed(narrowed, result)

    return d.compute(convert, result, *[source] * (1 + from_two))


def _pack(d: Decoder) -> Run:
    d.drop("sat", "s32", "b32")
    type = d.need(*(f"{kind}{bits}" for kind in "us" for bits in (2, 4, 8, 16)))
    bits = int(type[1:])
    low = -(2 ** (bits - 1)) * (type[0] == "s")

    def pack(a: np.ndarray, b: np.ndarray, c: np.ndarray | int = 0) -> np.ndarray:
        first, second = (np.clip(each, low, low + 2**bits - 1) & 2**bits - 1 for each in (a, b))
        return (c << bits | first) << bits | second

    return d.compute(pack, "b32", *["s32"] * (len(d.operands) - 1))


def _cvt(d: Decoder) -> Run:
    if d.take("pack"):
        return _pack(d)
    result, source = d.type(), d.type()
    if result in INTEGERS:
        return (_integer_to_integer if source in INTEGERS else _float_to_integer)(d, result, source)
    return (_integer_to_float if source in INTEGERS else _float_to_float)(d, result, source)


TABLE: Table = {"cvt": _cvt}
