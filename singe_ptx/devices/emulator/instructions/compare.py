"""Comparison and selection."""

import operator
from collections.abc import Callable

import numpy as np

from ..decoding import DTYPES, Decoder, Read, Run, Table
from ..lanes import Lanes
from .floating import TYPES, format_of, packed, widened

Test = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ORDERED: dict[str, Test] = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_INTEGER_TESTS = _ORDERED | {
    "ne": operator.ne,
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
}
_FLOAT_TESTS: dict[str, Test] = _ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINATIONS: dict[str, Test] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_CLASSES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "finite": lambda a, _: np.isfinite(a),
    "infinite": lambda a, _: np.isinf(a),
    "number": lambda a, _: a == a,
    "notanumber": lambda a, _: a != a,
    "normal": lambda a, smallest: np.isfinite(a) & ((np.abs(a) >= smallest) | (a == 0)),
    "subnormal": lambda a, smallest: (np.abs(a) < smallest) & (a != 0),
}


def _comparison(d: Decoder, type: str) -> Read:
    a, b = d.read(1, type), d.read(2, type)
    if type not in TYPES:
        test = _INTEGER_TESTS[d.need(*_INTEGER_TESTS)]
        return lambda lanes: test(a(lanes), b(lanes))
    test, flush = _FLOAT_TESTS[d.need(*_FLOAT_TESTS)], bool(d.take("ftz"))
    return lambda lanes: test(widened(a(lanes), type, flush), widened(b(lanes), type, flush))


def _combination(d: Decoder) -> Callable[[Lanes, np.ndarray], np.ndarray]:
    """Joins a comparison with the predicate operand, if there is one."""
    if not (name := d.take(*_COMBINATIONS)):
        return lambda lanes, holds: holds
    other = d.read(3, "pred")
    return lambda lanes, holds: _COMBINATIONS[name](holds.T, other(lanes)).T


def _setp(d: Decoder) -> Run:
    type = d.type()
    compare, combine, writes = _comparison(d, type), _combination(d), [d.write(item, "pred") for item in d.items(0)]
    if len(writes) == 1 and not type.endswith("x2"):
        return lambda lanes: writes[0](lanes, combine(lanes, compare(lanes)))

    def run(lanes: Lanes) -> None:
        holds = compare(lanes)
        results = [combine(lanes, each) for each in (holds.T if type.endswith("x2") else (holds, ~holds))]
        for write, result in zip(writes, results, strict=False):
            write(lanes, result)

    return run


def _set(d: Decoder) -> Run:
    result, type = d.type(), d.type()
    compare, combine, write = _comparison(d, type), _combination(d), d.write(0, result)
    dtype = format_of(result).dtype if result in TYPES else DTYPES["u16" if type.endswith("x2") else result]
    true = np.ones(1, dtype) if result in TYPES else ~np.zeros(1, dtype)

    def run(lanes: Lanes) -> None:
        values = np.where(combine(lanes, compare(lanes)), true, np.zeros(1, dtype))
        write(lanes, packed(values, type))

    return run


def _selp(d: Decoder) -> Run:
    type = d.type()
    return d.compute(lambda a, b, holds: np.where(holds, a, b), type, type, type, "pred")


def _slct(d: Decoder) -> Run:
    type, selector, flush = d.type(), d.need("s32", "f32"), bool(d.take("ftz"))
    return d.compute(lambda a, b, c: np.where(widened(c, "f32", flush) >= 0, a, b), type, type, type, selector)


def _testp(d: Decoder) -> Run:
    test, type = _CLASSES[d.need(*_CLASSES)], d.need("f32", "f64")
    return d.compute(lambda a: test(a, format_of(type).smallest_normal), "pred", type)


TABLE: Table = {"setp": _setp, "set": _set, "selp": _selp, "slct": _slct, "testp": _testp}
