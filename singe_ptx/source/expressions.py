"""Constant expressions: C's operators on 64-bit integers and doubles, evaluated as they are parsed."""

import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from .syntax import Constant
from .tokens import Cursor

_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([1-9][0-9]*))U?")
_HEX_FLOAT = re.compile(r"0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL_FLOAT = re.compile(r"(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][+-]?[0-9]+)?")
_LONGEST_NUMBER = 400


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


_BINARY: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "||": (1, lambda left, right: bool(left or right)),
    "&&": (2, lambda left, right: bool(left and right)),
    "|": (3, operator.or_),
    "^": (4, operator.xor),
    "&": (5, operator.and_),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "<<": (8, lambda left, right: left << (right & 63)),
    ">>": (8, lambda left, right: left >> (right & 63)),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "*": (10, operator.mul),
    "/": (10, _divide),
    "%": (10, lambda left, right: (left & 2**64 - 1) % (right & 2**64 - 1)),
}
_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}
_CASTS: dict[str, Callable[[Any], Any]] = {
    ".s64": lambda value: ((value + 2**63) & 2**64 - 1) - 2**63,
    ".u64": lambda value: value & 2**64 - 1,
}


def constant(cursor: Cursor, first: Constant | None = None) -> Constant:
    """An expression; `first` is its first term, where the caller has had to read that already."""
    condition = _binary(cursor, first or term(cursor), 0)
    if not cursor.accept("?"):
        return condition
    with cursor.nested():
        if_true = constant(cursor)
        cursor.expect(":")
        if_false = constant(cursor)
    return if_true if condition.value else if_false


def integer(cursor: Cursor, first: Constant | None = None) -> int:
    result = constant(cursor, first)
    if not isinstance(result.value, int):
        raise cursor.error("expected an integer, found a floating-point number", result.at)
    return result.value


def natural(cursor: Cursor) -> int:
    """A plain integer literal, where an operator could not follow."""
    number = _literal(cursor)
    if not isinstance(number.value, int):
        raise cursor.error("expected an integer, found a floating-point number", number.at)
    return number.value


def term(cursor: Cursor) -> Constant:
    at = cursor.at
    if cursor.token in _UNARY:
        return unary(cursor, cursor.advance(), at)
    if cursor.accept("("):
        with cursor.nested():
            if cursor.token in _CASTS:
                cast = _CASTS[cursor.advance()]
                cursor.expect(")")
                return _apply(cursor, at, cast, term(cursor))
            inner = constant(cursor)
        cursor.expect(")")
        return inner
    return Constant(at, 32) if cursor.accept("WARP_SZ") else _literal(cursor)


def unary(cursor: Cursor, sign: str, at: int) -> Constant:
    """The term after the operator `sign`, which the caller has consumed."""
    with cursor.nested():
        return _apply(cursor, at, _UNARY[sign], term(cursor))


def _binary(cursor: Cursor, left: Constant, weakest: int) -> Constant:
    while cursor.token in _BINARY and _BINARY[cursor.token][0] > weakest:
        strength, function = _BINARY[cursor.advance()]
        with cursor.nested():
            left = _apply(cursor, left.at, function, left, _binary(cursor, term(cursor), strength))
    return left


def _apply(cursor: Cursor, at: int, function: Callable[..., Any], *operands: Constant) -> Constant:
    try:
        value = function(*(operand.value for operand in operands))
    except ZeroDivisionError:
        raise cursor.error("division by zero in a constant expression", at) from None
    except TypeError:
        raise cursor.error("this operator needs integers", at) from None
    if isinstance(value, float):
        return Constant(at, value)
    return Constant(at, int(value) if -(2**63) <= value < 2**64 else value & 2**64 - 1)


def _literal(cursor: Cursor) -> Constant:
    at, token = cursor.at, cursor.token
    if len(token) > _LONGEST_NUMBER:
        raise cursor.unexpected("a number of ordinary length")
    if match := _INTEGER.fullmatch(token):
        group = match.lastindex or 0
        result = Constant(at, int(match[group], (16, 2, 8, 10)[group - 1]))
        if result.value >= 2**64:
            raise cursor.error("this number does not fit 64 bits")
    elif match := _HEX_FLOAT.fullmatch(token):
        raw = bytes.fromhex(match[1] or match[2])
        result = Constant(at, struct.unpack(">f" if match[1] else ">d", raw)[0], int.from_bytes(raw), 8 * len(raw))
    elif _DECIMAL_FLOAT.fullmatch(token):
        result = Constant(at, float(token))
    else:
        raise cursor.unexpected("a number" if token[0].isdigit() else "an operand")
    cursor.advance()
    return result
