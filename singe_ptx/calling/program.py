"""A plan loaded on a device, waiting only for addresses and float scalars."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..arguments.layout import Layout, share_elements
from ..devices.protocol import Device, Packet, Resources
from ..devices.traits import Geometry, Sides, sides
from ..errors import ArgumentError
from ..kernels.call import Footprint
from ..kernels.plan import SCRATCH, Argument, Code, Late, Plan, Pointer, TensorMap

Values = dict[str, Any]  # by parameter name: the address of each array, and each late scalar


class LoadedStep:
    def __init__(
        self, device: Device, code: Code, geometry: Geometry, arguments: list[Argument], *origin: object
    ) -> None:
        self.new_packet = device.load(code.source, code.entry, geometry)
        self._device, self.code, self.geometry, self._origin = device, code, geometry, origin
        self.planned: list[Any] = arguments
        self._pointers, self._maps, self._late = [], [], []
        for slot, item in enumerate(arguments):
            if type(item) is int:  # as most are
                continue
            if type(item) is Pointer:
                self._pointers.append((slot, *item))
            elif type(item) is TensorMap:
                self._maps.append((slot, *item.base, device.map_encoder(item.tensor)))
            elif type(item) is Late:
                self._late.append((slot, item.name))

    def arguments(self, values: Values) -> list[Any]:
        arguments = self.planned.copy()
        for slot, name, offset in self._pointers:
            arguments[slot] = values[name] + offset
        for slot, name, offset, encode in self._maps:
            arguments[slot] = encode(values[name] + offset)
        for slot, name in self._late:
            arguments[slot] = values[name]
        return arguments

    @property
    def cluster(self) -> Sides:
        return self.geometry.cluster or sides(self.code.entry.tuning.get("reqnctapercluster", 1))

    def resources(self) -> Resources:
        return self._device.resources(self.code.source, self.code.entry, self.geometry)

    def explain(self) -> str:
        grid, block, shared_bytes, *_ = self.geometry
        shape = f"grid {grid}, block {block}" + (f", cluster {self.cluster}" if max(self.cluster) > 1 else "")
        lines = [self.code.entry.name, "\n  why: ".join(map(str, self._origin))]
        lines.append(f"{shape}, {shared_bytes} bytes of dynamic shared memory")
        registers, local, shared, blocks = self.resources()
        if registers is not None:
            lines.append(f"{registers} registers, {local} local and {shared} shared bytes: {blocks} block(s) to an SM")
        return "\n  ".join(lines)


class Separation(NamedTuple):
    """Two arrays that must share no element, or with `may_coincide` must otherwise be the very same view."""

    written: str
    other: str
    footprints: tuple[Footprint, Footprint]
    may_coincide: bool

    def near(self) -> tuple[int, int]:
        """The open range of (other address - written address) in which their bytes interleave."""
        (layout, offset), (other, other_offset) = self.footprints
        shift = offset - other_offset
        return shift - other.span * other.itemsize, shift + layout.span * layout.itemsize

    def check(self, distance: int) -> None:
        (layout, offset), (other, other_offset) = self.footprints
        distance += other_offset - offset
        if self.may_coincide and distance == 0 and layout.walks_like(other):
            return
        if share_elements(0, layout, distance, other):
            unless = ", or is exactly the same view" if self.may_coincide else ""
            expected = f"an array that shares no element with {self.other}{unless}"
            raise ArgumentError(f"{self.written}: expected {expected}; got one that overlaps it")


class Program:
    results: Mapping[str, Layout] = {}  # of a function of `ops`: the arrays that it returns, in order

    def __init__(
        self, device: Device, steps: list[LoadedStep], scratch_bytes: int = 0, separations: Iterable[Separation] = ()
    ) -> None:
        self.device, self.steps, self.scratch_bytes = device, steps, scratch_bytes
        self.separations: list[Any] = [(each.written, each.other, *each.near(), each, []) for each in separations]
        # The driver reads a packet with the GIL released, so a thread takes a set out of this list while it runs.
        self._spare_packets: list[tuple[Values, int, list[Packet]]] = []

    @classmethod
    def of_plan(cls, device: Device, plan: Plan, separations: Iterable[Separation] = ()) -> "Program":
        steps = [LoadedStep(device, *step.loadable()) for step in plan.steps]
        return cls(device, steps, plan.scratch_bytes, separations)

    def check_overlap(self, addresses: Mapping[str, int]) -> None:
        for written, other, low, high, separation, passed in self.separations:
            # Interleaved views of one buffer, as q and k are, keep their distance from call to call.
            if low < (distance := addresses[other] - addresses[written]) < high and passed != [distance]:
                separation.check(distance)
                passed[:] = [distance]

    def pack(self, values: Values, stream: int, packets: list[Packet] | None = None) -> list[Packet]:
        packets = packets or [step.new_packet() for step in self.steps]
        for i, step in enumerate(self.steps):
            packets[i].pack(step.arguments(values), stream)
        return packets

    def run(self, values: Values, stream: int, check_overlap: bool = False) -> None:
        """Packets that were last packed with these very values, which passed the check then, are sent as they are."""
        try:
            packed_values, packed_stream, packets = self._spare_packets.pop()
        except IndexError:
            packed_values, packed_stream, packets = {}, 0, []
        lacks_scratch = self.scratch_bytes and SCRATCH not in values
        if lacks_scratch:
            values = values | {SCRATCH: self.device.allocate_scratch(self.scratch_bytes, stream)}
        try:
            is_same = values is packed_values or (values == packed_values and all(values.values()))  # -0.0 equals 0.0
            if stream != packed_stream or not is_same:
                if check_overlap:
                    self.check_overlap(values)
                packets = self.pack(values, stream, packets)
            for packet in packets:
                packet.send()
        finally:
            if lacks_scratch:
                self.device.free_scratch(values[SCRATCH], stream)
        self._spare_packets.append((values, stream, packets))
