"""Calls that differ only in their count of tokens share one run of the planners, and each picks its numbers from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from ..arguments.layout import Layout
from ..devices.protocol import Device
from ..kernels.varying import Counts, Varying

WINDOW = 128  # the counts that are planned together, if they can be
MAX_WINDOWS = 1024  # that a function remembers, for all its kinds of call
_MAX_LONE_PLANS = 8  # in a window, that serve one count only: the others are then planned alone, which is quicker
_ANY_COUNT = 1j  # no multiple of it is a real length or stride

Layouts = tuple[tuple[str, Layout], ...]
Planned = TypeVar("Planned", bound=tuple)
_Picker = Callable[[int], Any]  # from the place of a count in its range


@dataclass
class _Window:
    planned: dict[int, tuple[_Picker, int]] = field(default_factory=dict)
    lone_plans: int = 0


@dataclass(eq=False)
class _Kind:
    """Of calls that are alike but for the count."""

    first_count: int | None = None


class Ranges(Generic[Planned]):
    def __init__(self, plan: Callable[[Device, Layouts, tuple], Planned], counted: str) -> None:
        """`plan` gives nested tuples and lists. The count is the longest leading axis of the array `counted`."""
        self._plan, self._counted = plan, counted
        self._kind = lru_cache(MAX_WINDOWS)(lambda *key: _Kind())
        self._window = lru_cache(MAX_WINDOWS)(lambda kind, index: _Window())

    def plan(self, device: Device, layouts: Layouts, settings: tuple) -> Planned:
        counted = dict(layouts).get(self._counted)
        *leading, last = counted.shape or (0,) if counted else (0,)
        count = longest if (longest := max(leading, default=1)) > 1 else last
        if count > 1:
            kind = self._kind(device, _with_count(layouts, count, _ANY_COUNT), settings)
            kind.first_count = kind.first_count or count
            window = self._window(kind, (count - 1) // WINDOW)
            # While a kind has had one count only, it may be that more than the count changes from call to call.
            if count not in window.planned and count != kind.first_count and window.lone_plans < _MAX_LONE_PLANS:
                self._add_range(window, count, device, layouts, settings)
            if found := window.planned.get(count):
                pick, place = found
                return pick(place)
        return self._plan(device, layouts, settings)

    def _add_range(self, window: _Window, count: int, device: Device, layouts: Layouts, settings: tuple) -> None:
        last = count + -count % WINDOW
        others = (each for each in range(last - WINDOW + 1, last + 1) if each != count and each not in window.planned)
        counts = Counts([count, *others])
        try:
            planned = self._plan(device, _with_count(layouts, count, counts.number(counts.remaining)), settings)
        except Exception:  # a planner that needs plain numbers, or bad input: planning alone tells which
            window.lone_plans = _MAX_LONE_PLANS
            return
        window.lone_plans += len(counts.remaining) == 1
        pick = _picker(planned) or (lambda place: planned)
        window.planned |= {each: (pick, place) for place, each in enumerate(counts.remaining)}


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


def _picker(value: Any) -> _Picker | None:
    """None if nothing in the value varies."""
    if type(value) is Varying:
        return value.values.__getitem__
    if not isinstance(value, tuple | list):
        return None
    varying = [(i, pick) for i, item in enumerate(value) if (pick := _picker(item))]
    if not varying:
        return None
    fixed = [None if any(i == j for j, _ in varying) else item for i, item in enumerate(value)]
    make = partial(tuple.__new__, type(value)) if isinstance(value, tuple) else list

    def pick_all(place: int) -> Any:
        items = fixed.copy()
        for i, pick in varying:
            items[i] = pick(place)
        return make(items)

    return pick_all
