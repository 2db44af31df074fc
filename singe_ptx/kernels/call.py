"""A call as a contract sees it: layouts and integers, with no addresses."""

from typing import Any, NamedTuple, NoReturn

from ..arguments.layout import Layout
from ..errors import ArgumentError
from .signature import Kernel


class Footprint(NamedTuple):
    """The elements of an array that a call may touch, starting `offset` bytes into it."""

    layout: Layout
    offset: int = 0


class Call:
    """`arguments` holds a `Layout` for each array and a value for each scalar; what is missing takes its default."""

    def __init__(self, kernel: Kernel, arguments: dict[str, Any]) -> None:
        self.kernel = kernel
        self._arguments = kernel.defaults | arguments
        self._reached: dict[str, Footprint] = {}

    def describe(self) -> Any:
        """Runs the kernel's contract and the checks common to all kernels, and returns the problem."""
        for array in self.kernel.arrays:
            if layout := self._arguments[array.name]:
                if layout.packing and not array.may_be_packed:
                    self.refuse(array.name, "an array", "a QuantizedWeight")
                if layout.dtype not in array.dtypes and not layout.packing:
                    self.refuse(array.name, f"dtype {' or '.join(array.dtypes)}", layout.dtype)
                if min(layout.strides, default=0) < 0 and layout.size and any(step < 0 for _, step in layout.axes):
                    self.refuse(array.name, "strides that are not negative", layout.strides)
        problem = self.kernel.describe(self)
        for array in self.kernel.written:
            reached = self._reached.get(array.name)
            if (layout := reached.layout if reached else self._arguments[array.name]) and layout.repeats_elements():
                got = f"shape {layout.shape} with strides {layout.strides}"
                self.refuse(array.name, "strides that give each element its own address", got)
        return problem

    def footprints(self) -> dict[str, Footprint]:
        """What the contract said each array's use is, or else the whole array."""
        whole = {
            name: Footprint(value)
            for name, value in self._arguments.items()
            if isinstance(value, Layout) and value.known
        }
        return whole | self._reached

    def refuse(self, name: str, expected: object, got: object) -> NoReturn:
        raise ArgumentError(f"{name}: expected {expected}; got {got}")

    def given(self, name: str) -> Any:
        """A scalar's value, or an array's layout. None if it was omitted, or if the kernel has no such parameter."""
        return self._arguments.get(name)

    def array(self, name: str) -> Layout:
        """An array whose shape is needed, so that a bare address will not do."""
        layout: Layout = self._arguments[name]
        if not layout.known:
            self.refuse(name, "an array of known shape (see DeviceArray.from_pointer)", "a bare address")
        return layout

    def require_compact(self, name: str) -> None:
        layout: Layout = self._arguments[name]
        if not layout.is_compact:
            self.refuse(name, "a dense row-major array", f"shape {layout.shape} with strides {layout.strides}")

    def require_compact_rows(self, name: str) -> None:
        layout: Layout = self._arguments[name]
        if not layout.has_compact_rows:
            self.refuse(name, "a contiguous last axis", f"strides {layout.strides}")

    def rows(self, name: str, rank: int) -> Layout:
        """An array with a contiguous last axis, brought up to `rank`."""
        layout = self.array(name)
        if layout.rank > rank:
            self.refuse(name, f"a rank of at most {rank}", f"shape {layout.shape}")
        self.require_compact_rows(name)
        return layout.with_rank(rank)

    def dense(self, name: str, count: int) -> Layout:
        """A dense array, or a bare address, of which the call touches the first `count` elements."""
        self.require_compact(name)
        self.reach(name, (count,), (1,))
        return self._arguments[name]

    def size(self, name: str, least: int = 0) -> int | None:
        """A size or stride, if it was given."""
        value = self.given(name)
        if value is not None and value < least:
            self.refuse(name, f"{least} or more", value)
        return value

    def redundant(self, name: str, implied: int, formula: str) -> None:
        """Checks a count that the other parameters imply."""
        if self.given(name) not in (None, implied):
            self.refuse(name, f"{formula} = {implied}", self.given(name))

    def reach(self, name: str, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> None:
        """States which elements of an array the call touches, counted from its element `offset`, and checks that."""
        layout: Layout = self._arguments[name]
        reached = Layout(layout.dtype, shape, strides)
        needed = offset + reached.span if reached.size else 0
        if layout.known and needed > layout.span:
            expected = f"at least {needed} elements, for shape {shape} with strides {strides}"
            self.refuse(name, expected, f"an array that spans {layout.span}")
        if needed * layout.itemsize >= 2**63:
            self.refuse(name, "an extent below 2**63 bytes", f"shape {shape} with strides {strides}")
        self._reached[name] = Footprint(reached, offset * layout.itemsize)
