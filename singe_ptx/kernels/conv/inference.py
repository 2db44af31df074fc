"""The rules by which every convolution kernel fills in omitted sizes and batch strides."""

from math import prod

from ...arguments.layout import Layout, compact_strides
from ..call import Call

MAX_I32 = 2**31 - 1
_AT_LEAST_ONE = ("stride", "dilation", "kernel", "groups")


class Sizes:
    """The sizes of one call. `shapes` names the size on each axis of each array; an array may also be flat."""

    def __init__(self, call: Call, **shapes: tuple[str, ...]) -> None:
        self._call, self._shapes = call, shapes
        self._known: dict[str, tuple[int, str]] = {}  # each size, and where it came from
        for parameter in call.kernel.parameters:
            if isinstance(value := call.given(parameter.name), int):
                self.settle(parameter.name, value, parameter.name)
        self._shaped: set[str] = set()
        for name, axes in shapes.items():
            layout: Layout = call.given(name)
            # A bias has one axis either way, so it follows the weights.
            if layout.known and layout.rank == len(axes) and (layout.rank > 1 or "weight" in self._shaped):
                self._shaped.add(name)
                for size, length in zip(axes, layout.shape, strict=True):
                    self.settle(size, length, name)
            elif layout.known and layout.rank != 1:
                call.refuse(name, f"shape [{', '.join(axes)}], or a flat buffer", list(layout.shape))

    def __contains__(self, size: str) -> bool:
        return size in self._known

    def __getitem__(self, size: str) -> int:
        if size not in self._known:
            self._call.refuse(size, "a value, since no array's shape gives it", "none")
        return self._known[size][0]

    def get(self, size: str, default: int) -> int:
        return self._known[size][0] if size in self else default

    def settle(self, size: str, value: int, source: str) -> None:
        """Records a size, which must be in range and agree with what is known. `source` is the parameter to blame."""
        least = int(size.startswith(_AT_LEAST_ONE))
        is_scalar = any(parameter.name == size for parameter in self._call.kernel.parameters)
        subject = "" if source == size else f"{size} of "
        if value < least:
            self._call.refuse(source, f"{subject}{least} or more", value)
        if is_scalar and value > MAX_I32:
            self._call.refuse(source, f"{subject}at most {MAX_I32}", value)
        known, origin = self._known.setdefault(size, (value, source))
        if known != value and origin == size:
            self._call.refuse(size, f"{value}, as {source} has it", known)
        if known != value:
            self._call.refuse(source, f"{size} = {known}, as in {origin}", value)

    def count(self, name: str, *factors: str) -> int:
        """Checks a count that is the product of other sizes."""
        implied = prod(self[factor] for factor in factors)
        self._call.redundant(name, implied, " * ".join(factors))
        self.settle(name, implied, name)
        return implied

    def batch_from(self, name: str, *factors: str) -> None:
        """Settles the batch from a count that is batch * factors, unless a shape gave it; then checks the count."""
        if "batch" not in self:
            each = prod(self[factor] for factor in factors)
            if each and self[name] % each:
                self._call.refuse(name, f"a multiple of {' * '.join(factors)} = {each}", self[name])
            self.settle("batch", self[name] // each if each else 0, name)
        self.count(name, "batch", *factors)

    def place(self, name: str, stride_name: str = "") -> Layout:
        """An array in its declared shape, once its strides and reach are checked. Only `stride_name` can leave gaps."""
        layout: Layout = self._call.given(name)
        shape = tuple(self[size] for size in self._shapes[name])
        strides = compact_strides(shape)
        is_strided = bool(stride_name) and name in self._shaped
        dense_part = layout._replace(shape=layout.shape[is_strided:], strides=layout.strides[is_strided:])
        if layout.size and not dense_part.is_compact:
            but = " but for its batch stride" if is_strided else ""
            self._call.refuse(name, f"an array that is dense{but}", f"shape {layout.shape}, strides {layout.strides}")
        has_batches = self._shapes[name][0] == "batch" and shape[0] > 1
        if stride_name and has_batches:
            if is_strided and layout.size:
                self.settle(stride_name, layout.strides[0], name)
            elif stride_name not in self:
                self.settle(stride_name, strides[0], stride_name)
            if name == "out" and self[stride_name] < strides[0]:
                self._call.refuse(stride_name, f"at least the {strides[0]} values of a batch", self[stride_name])
            strides = (self[stride_name], *strides[1:])
        self._call.reach(name, shape, strides)
        return Layout(layout.dtype, shape, strides, layout.misalignment)
