"""Numbers that let a planner, written for one count of tokens, plan for many in one run.

Arithmetic is done for each count. A question, such as a comparison or `int()`, gets the answer of the first count, and
the counts that would get another are dropped. So the plan is exactly the one that each remaining count has alone.
"""

import operator
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import compress, repeat
from typing import Any, TypeVar

Result = TypeVar("Result")


class Counts:
    def __init__(self, counts: list[int]) -> None:
        self.remaining = counts

    def number(self, values: list[Any]) -> Any:
        """`values` has one for each remaining count."""
        return values[0] if values.count(values[0]) == len(values) else Varying(self, values)

    def answer(self, answers: list[Result]) -> Result:
        first = answers[0]
        if answers.count(first) < len(answers):
            self.remaining = list(compress(self.remaining, map(operator.eq, answers, repeat(first))))
        return first


class Varying:
    """It is no `int` and has no hash, so that whatever cannot take it fails, and no cache keeps it."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, counts: Counts, values: list[Any]) -> None:
        self.counts, self._made_for, self._values = counts, counts.remaining, values

    @property
    def values(self) -> list[Any]:
        if self._made_for is not (remaining := self.counts.remaining):
            by_count = dict(zip(self._made_for, self._values, strict=True))
            self._made_for, self._values = remaining, [by_count[count] for count in remaining]
        return self._values


def for_each_count(function: Callable[..., Result]) -> Callable[..., Result]:
    """For a function that needs plain numbers, and whose result, such as packed bytes, is only passed on."""

    @wraps(function)
    def lifted(*arguments: Any) -> Any:
        for each in arguments:
            if type(each) is Varying:
                return each.counts.number(list(map(function, *map(_values, arguments))))
        return function(*arguments)

    return lifted


def _values(operand: Any) -> Iterable[Any]:
    return operand.values if type(operand) is Varying else repeat(operand)


def _method(function: Callable[..., Any], conclude: Callable[[Counts, list[Any]], Any], order: int = 1) -> Any:
    def method(self: Varying, *others: Any) -> Any:
        if not all(isinstance(other, Varying | int | float | str | bytes) for other in others):
            return NotImplemented
        return conclude(self.counts, list(map(function, *map(_values, (self, *others)[::order]))))

    return method


for _name in ["add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"]:
    setattr(Varying, f"__{_name}__", _method(getattr(operator, f"__{_name}__"), Counts.number))
    setattr(Varying, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), Counts.number, order=-1))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "index"]:
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name), Counts.answer))
for _question in bool, int, float, format, repr:
    setattr(Varying, f"__{_question.__name__}__", _method(_question, Counts.answer))
for _name, _function in ("__neg__", operator.neg), ("__abs__", abs), ("bit_length", int.bit_length):
    setattr(Varying, _name, _method(_function, Counts.number))
