"""Parsing of instruction operands and variable initializers."""

from collections.abc import Callable

from . import expressions
from .syntax import Address, Constant, Displaced, Group, Name, Operand, Pair, Vector
from .tokens import Cursor, is_name


def name(cursor: Cursor, negated: bool = False) -> Name:
    if not is_name(cursor.token):
        raise cursor.unexpected("a name")
    at = cursor.at
    text, _, part = cursor.advance().partition(".")
    return Name(at, text, part, negated)


def operand(cursor: Cursor, in_call: bool = False) -> Operand:
    at, token = cursor.at, cursor.token
    result: Operand
    if is_name(token) and token != "WARP_SZ":
        result = _displaced(cursor, name(cursor))
    elif token == "[":
        return _address(cursor)
    elif token == "{":
        result = Vector(at, _list(cursor, "}", operand))
    elif token == "(" and in_call:
        return Group(at, _list(cursor, ")", operand))
    elif token in ("!", "-"):
        cursor.advance()
        if is_name(cursor.token) and cursor.token != "WARP_SZ":
            return name(cursor, negated=True)
        return expressions.constant(cursor, expressions.unary(cursor, token, at))
    else:
        return expressions.constant(cursor)
    return Pair(at, (result, name(cursor))) if cursor.accept("|") else result


def initializer(cursor: Cursor) -> Operand:
    """A value, or a braced list of them. `generic(x)` is kept as x, and a byte mask `0xFF(x)` as the Group of both."""
    at = cursor.at
    if cursor.token == "{":
        return Vector(at, _list(cursor, "}", initializer))
    if is_name(cursor.token) and cursor.token != "WARP_SZ":
        symbol = name(cursor)
        if symbol.text == "generic" and cursor.accept("("):
            symbol = name(cursor)
            cursor.expect(")")
        if cursor.accept("="):  # a field of a sampler
            with cursor.nested():
                return initializer(cursor)
        return _displaced(cursor, symbol)
    value = expressions.constant(cursor)
    return Group(at, (value, *_list(cursor, ")", initializer))) if cursor.token == "(" else value


def _displaced(cursor: Cursor, base: Name) -> Operand:
    if cursor.token == "+":
        return Displaced(base.at, base, expressions.integer(cursor, Constant(cursor.at, 0)))
    if not cursor.accept("["):
        return base
    with cursor.nested():
        index = operand(cursor)
    cursor.expect("]")
    if isinstance(index, Constant) and isinstance(index.value, int):
        return Displaced(base.at, base, index.value, indexed=True)
    return Address(base.at, base, 0, (index,), indexed=True)


def _address(cursor: Cursor) -> Address:
    at = cursor.at
    cursor.advance()
    base = name(cursor) if is_name(cursor.token) else None
    displacement = 0
    if base is None or cursor.accept("+"):
        displacement = expressions.integer(cursor)
    elif cursor.token == "-":
        raise cursor.error("a negative offset is written [address + -offset]")
    extras = []
    while cursor.accept(","):
        with cursor.nested():
            extras.append(operand(cursor))
    cursor.expect("]")
    return Address(at, base, displacement, tuple(extras))


def _list(cursor: Cursor, closing: str, item: Callable[[Cursor], Operand]) -> tuple[Operand, ...]:
    cursor.advance()
    items = []
    with cursor.nested():
        if cursor.token != closing:
            items.append(item(cursor))
            while cursor.accept(","):
                items.append(item(cursor))
    cursor.expect(closing)
    return tuple(items)
