"""The shapes that a function declares for its arrays, and the check of a call against them.

A shape lists its axes, as in "N, K/128". A name takes its length where it first appears alone, and must have it from
then on. "N*K/128" is a product, divided and rounded up. A first axis that starts with "..." stands for any number of
axes, and is a name like the others. "|" separates shapes of different ranks.
"""

from functools import cache
from math import prod
from typing import Any, NamedTuple

from ..errors import ArgumentError

Sizes = dict[str, Any]  # a length for each name, or a tuple of them for a name with "..."


class _Axis(NamedTuple):
    factors: tuple[str, ...]
    divisor: int

    def lengths(self, sizes: Sizes) -> tuple[int, ...] | None:
        """None if it is a name that has no length yet."""
        first = self.factors[0]
        if first.startswith("..."):
            return sizes.get(first)
        if first not in sizes and not first.isdigit():
            return None
        return (-(-prod(int(name) if name.isdigit() else sizes[name] for name in self.factors) // self.divisor),)


@cache
def _forms(declared: str) -> list[list[_Axis]]:
    def axis(text: str) -> _Axis:
        product, _, divisor = text.strip().partition("/")
        return _Axis(tuple(product.split("*")), int(divisor or 1))

    return [[axis(text) for text in form.split(",")] for form in declared.split("|")]


def checked_shape(declared: str, shape: tuple[int, ...], sizes: Sizes) -> tuple[int, ...]:
    """The shape that an array is to be seen with. The names that it settles are added to `sizes`.

    One that settles none can be read in only one way, so it may also be flat, or differ in axes of length 1.
    """
    forms = _forms(declared)
    axes = next((form for form in forms if len(form) == len(shape)), forms[-1 if "..." in declared else 0])
    known = [axis.lengths(sizes) for axis in axes]
    if None not in known:
        expected = tuple(length for lengths in known for length in lengths or ())
        if shape == expected or _squeezed(shape) in (_squeezed(expected), _squeezed((prod(expected),))):
            return expected
    elif (parts := _cut(shape, axes)) and all(each in (None, part) for each, part in zip(known, parts, strict=True)):
        for axis, each, part in zip(axes, known, parts, strict=True):
            if each is None:
                sizes[axis.factors[0]] = part if axis.factors[0].startswith("...") else part[0]
        return shape
    names = dict.fromkeys(name for axis in axes for name in axis.factors if name in sizes)
    given = " and ".join(f"{name} = {sizes[name]}" for name in names)
    listed = " or ".join(f"[{form.strip()}]" for form in declared.split("|"))
    raise ArgumentError(f"expected shape {listed}{', with ' + given if given else ''}; got {list(shape)}")


def _cut(shape: tuple[int, ...], axes: list[_Axis]) -> list[tuple[int, ...]] | None:
    """The lengths that fall to each axis, if the rank fits."""
    first = len(shape) - len(axes) + 1
    if first < 0 or (first != 1 and not axes[0].factors[0].startswith("...")):
        return None
    return [shape[:first], *((length,) for length in shape[first:])]


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
