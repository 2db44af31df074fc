"""The video instructions: arithmetic on selected bytes and halves, one at a time or two or four side by side.

ptxas expands the scalar ones into other instructions, and departs from the ISA's text at the edges. These follow ptxas.
"""

from collections.abc import Callable

import numpy as np

from ....source.syntax import Name
from ..decoding import Decoder, Read, Run, Table
from ..lanes import Lanes

Binary = Callable[[np.ndarray, np.ndarray], np.ndarray]

_OPERATIONS: dict[str, Binary] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vavrg": lambda a, b: (a + b + (a + b >= 0)) >> 1,
}
_COMPARISONS: dict[str, Binary] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_SECOND_OPERATIONS: dict[str, Binary] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_WIDTHS = {"b": 8, "h": 16}


def _extended(bits: np.ndarray, width: int, is_signed: bool) -> np.ndarray:
    half = 2 ** (width - 1) * is_signed
    return (bits + half & 2**width - 1) - half


def _saturated(values: np.ndarray, width: int, is_signed: bool) -> np.ndarray:
    low = -(2 ** (width - 1)) * is_signed
    return np.clip(values, low, low + 2**width - 1)


def _whole(d: Decoder, which: int) -> tuple[Read, str]:
    """An operand as int64, without its sign and its selector, and that selector."""
    operand = d.operand(which)
    plain, selector = (Name(operand.at, operand.text), operand.part) if isinstance(operand, Name) else (operand, "")
    read = d.read(plain, "u32")
    return lambda lanes: read(lanes).astype(np.int64), selector


def _field(selector: str) -> tuple[int, int]:
    """Its first bit and its width."""
    return (int(selector[1]) * _WIDTHS[selector[0]], _WIDTHS[selector[0]]) if selector else (0, 32)


def _selected(d: Decoder, which: int, is_signed: bool) -> Read:
    read, selector = _whole(d, which)
    first, width = _field(selector)
    return lambda lanes: _extended(read(lanes) >> first, width, is_signed)


def _signs(d: Decoder) -> list[bool]:
    """Of the result, a and b. A comparison's result has no type, and is unsigned."""
    compares = d.opcode.startswith("vset")
    return [False] * compares + [d.need("u32", "s32") == "s32" for _ in range(3 - compares)]


def _operation(d: Decoder, name: str) -> Binary:
    if name == "vset":
        compare = _COMPARISONS[d.need(*_COMPARISONS)]
        return lambda a, b: compare(a, b).astype(np.int64)
    if name not in ("vshl", "vshr"):
        return _OPERATIONS[name]
    wraps = d.need("clamp", "wrap") == "wrap"

    def shift(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        count = b & 31 if wraps else np.minimum(b, 32)
        return _extended(a << count, 34, True) if name == "vshl" else a >> count

    return shift


def _result(d: Decoder, compute: Callable[[Lanes], np.ndarray]) -> Run:
    target = d.operand(0)
    assert isinstance(target, Name)
    write = d.write(Name(target.at, target.text), "b32")
    return lambda lanes: write(lanes, compute(lanes))


def _scalar(d: Decoder) -> Run:
    (is_signed, *signs), operate, saturates = _signs(d), _operation(d, d.opcode), d.take("sat")
    a, b = (_selected(d, i, sign) for i, sign in enumerate(signs, 1))
    second, (first, width) = d.take(*_SECOND_OPERATIONS), _field(_whole(d, 0)[1])
    c = _selected(d, 3, is_signed) if len(d.operands) > 3 else None

    def compute(lanes: Lanes) -> np.ndarray:
        value = operate(a(lanes), b(lanes))
        if saturates and width < 32:  # a negative value counts as too large
            value = np.minimum(value.view(np.uint64), 2 ** (width - is_signed) - 1).view(np.int64)
        elif saturates:  # an unsigned sum may still wrap
            value = _saturated(value, 32, is_signed) if is_signed or d.opcode == "vshl" else np.maximum(value, 0)
        if not c:
            return value
        if second:
            pair = (each.view(np.int64 if is_signed else np.uint64) for each in (value, c(lanes)))
            return _SECOND_OPERATIONS[second](*pair).view(np.int64)
        mask = 2**width - 1 << first
        return value << (first if width == 8 else 0) & mask | c(lanes) & ~mask  # the upper half is not moved up

    return _result(d, compute)


def _multiply_add(d: Decoder) -> Run:
    _, a_signed, b_signed = _signs(d)
    a_negated, b_negated, c_negated = (isinstance(each, Name) and each.negated for each in d.operands[1:])
    is_signed = a_signed or b_signed or a_negated != b_negated or c_negated
    a, b, c = _selected(d, 1, a_signed), _selected(d, 2, b_signed), _selected(d, 3, is_signed)
    one, saturates, shift = int(bool(d.take("po"))), d.take("sat"), int(d.take("shr7", "shr15")[3:] or 0)

    def compute(lanes: Lanes) -> np.ndarray:
        left, right, addend = (_extended(each(lanes), 32, True) for each in (a, b, c))
        value = left * right * (-1 if a_negated != b_negated else 1) + (-addend if c_negated else addend) + one
        value = (value.view(np.int64 if is_signed else np.uint64) >> shift).view(np.int64)
        return _saturated(value, 32, is_signed) if saturates else value

    return _result(d, compute)


def _side_by_side(d: Decoder) -> Run:
    count = int(d.opcode[-1])
    (is_signed, *signs), operate, width = _signs(d), _operation(d, d.opcode[:-1]), 32 // count
    saturates, adds = d.take("sat"), d.take("add")
    (_, mask), (a, a_selector), (b, b_selector), (c, _) = (_whole(d, i) for i in range(4))
    sources = [
        np.array([int(digit) for digit in selector[:0:-1]] or range(first, first + count))
        for selector, first in ((a_selector, 0), (b_selector, count))
    ]
    kept = np.array([int(digit) for digit in mask[1:]] or range(count))

    def compute(lanes: Lanes) -> np.ndarray:
        both = (b(lanes) << 32 | a(lanes))[:, None]
        values = operate(
            *(_extended(both >> width * each, width, sign) for each, sign in zip(sources, signs, strict=True))
        )
        values = (_saturated(values, width, is_signed) if saturates else values)[:, kept]
        if adds:
            return c(lanes) + values.sum(1)
        masks = 2**width - 1 << width * kept
        return (values << width * kept & masks).sum(1) | c(lanes) & ~masks.sum()

    return _result(d, compute)


TABLE: Table = {
    **dict.fromkeys(("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset"), _scalar),
    **{f"{name}{count}": _side_by_side for name in (*_OPERATIONS, "vset") for count in (2, 4)},
    "vmad": _multiply_add,
}
