"""Calls that differ only in their count of tokens share one run of the planners, and each picks its numbers from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

from ..arguments.layout import Layout
from ..devices.protocol import Device
from ..kernels.arithmetic import round_up
from ..kernels.varying import Counts, Varying

WINDOW = 128  # the counts that are planned together, if they can be
MAX_WINDOWS = 1024  # that a function remembers, for all its kinds of call
_MAX_LONE_PLANS = 8  # in a window, that serve one count only: the others are then planned alone, which is quicker
_ANY_COUNT = 1j  # no multiple of it is a real length or stride

Layouts = tuple[tuple[str, Layout], ...]
Planned = TypeVar("Planned", bound=tuple)


class _Column(Protocol):
    """A value for each count of a range, in rising order."""

    def __getitem__(self, place: int, /) -> Any: ...


@dataclass
class _Window:
    ranges: list[tuple[Sequence[int], _Column]] = field(default_factory=list)  # their counts, and their plans
    lone_plans: int = 0

    def find(self, count: int) -> Any:
        for counts, plans in self.ranges:
            if count in counts:
                return plans[counts.index(count)]
        return None


@dataclass(eq=False)
class _Kind:
    """Of calls that are alike but for the count."""

    first_count: int | None = None


class Ranges(Generic[Planned]):
    def __init__(self, plan: Callable[[Device, Layouts, tuple], Planned], counted: str) -> None:
        """`plan` gives nested tuples and lists. `counted` names the array whose shape shows the count."""
        self._plan, self._counted = plan, counted
        self._kind = lru_cache(MAX_WINDOWS)(lambda *key: _Kind())
        self._window = lru_cache(MAX_WINDOWS)(lambda kind, index: _Window())

    def plan(self, device: Device, layouts: Layouts, settings: tuple) -> Planned:
        if (count := _count_of(dict(layouts).get(self._counted))) > 1:
            kind = self._kind(device, _with_count(layouts, count, _ANY_COUNT), settings)
            kind.first_count = kind.first_count or count
            window = self._window(kind, (count - 1) // WINDOW)
            if found := window.find(count):
                return found
            # While a kind has had one count only, it may be that more than the count changes from call to call.
            if count != kind.first_count and window.lone_plans < _MAX_LONE_PLANS:
                self._add_range(window, count, device, layouts, settings)
                if found := window.find(count):
                    return found
        return self._plan(device, layouts, settings)

    def _add_range(self, window: _Window, count: int, device: Device, layouts: Layouts, settings: tuple) -> None:
        last = round_up(count, WINDOW)
        others = set(range(last - WINDOW + 1, last + 1)).difference([count], *(taken for taken, _ in window.ranges))
        counts = Counts([count, *others])
        try:
            planned = self._plan(device, _with_count(layouts, count, counts.number(counts.remaining)), settings)
        except Exception:  # a planner that needs plain numbers, or bad input: planning alone tells which
            window.lone_plans = _MAX_LONE_PLANS
            return
        served = _compressed(sorted(counts.remaining))
        window.lone_plans += len(served) == 1
        window.ranges.append((served, _column(planned) or (planned,) * len(served)))


def _count_of(layout: Layout | None) -> int:
    """The longest leading axis, or else the last, as of a list of tokens."""
    if not layout or not layout.shape:
        return 0
    longest = max(layout.shape[:-1], default=1)
    return longest if longest > 1 else layout.shape[-1]


def _with_count(layouts: Layouts, count: int, other: Any) -> Layouts:
    """With `other` for each length that is `count`, in the strides that step over such an axis too."""
    changed = []
    for name, layout in layouts:
        if count in layout.shape and not layout.packing:
            dtype, shape, strides, misalignment, known, _ = layout
            whole = count * strides[shape.index(count)]
            shape = tuple([other if length == count else length for length in shape])
            strides = tuple([step // count * other if whole and not step % whole else step for step in strides])
            layout = Layout(dtype, shape, strides, misalignment, known)
        elif layout.shape == (count + 1,) and not layout.packing:  # such as the starts of so many sequences
            layout = layout._replace(shape=(other + 1,))
        changed.append((name, layout))
    return tuple(changed)


class _Table:
    """The column of a tuple or a list in which something varies."""

    __slots__ = ("_fixed", "_kind", "_slots", "_varying")

    def __init__(self, items: tuple | list, varying: dict[int, _Column]) -> None:
        self._kind: Any = type(items)
        self._slots, self._varying = tuple(varying), tuple(varying.values())
        self._fixed = tuple(None if i in varying else item for i, item in enumerate(items))

    def __getitem__(self, place: int) -> Any:
        items = [*self._fixed]
        for i, column in zip(self._slots, self._varying, strict=False):
            items[i] = column[place]
        return items if self._kind is list else tuple.__new__(self._kind, items)


def _column(value: Any) -> _Column | None:
    """None if nothing in the value varies."""
    if type(value) is Varying:
        return _compressed([each for _, each in sorted(zip(value.counts.remaining, value.values, strict=True))])
    if not isinstance(value, tuple | list):
        return None
    varying = {i: column for i, item in enumerate(value) if (column := _column(item))}
    return _Table(value, varying) if varying else None


def _compressed(values: list[Any]) -> Sequence[Any]:
    """Most grow evenly with the count."""
    if len(values) > 1 and type(first := values[0]) is type(values[1]) is int and (step := values[1] - first):
        evenly = range(first, first + step * len(values), step)
        if list(evenly) == values:
            return evenly
    return tuple(values)
