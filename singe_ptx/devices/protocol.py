"""What the rest of the package asks of a device. Streams are integer handles here."""

import copy
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

from ..source.syntax import Function, Variable
from ..source.text import Source
from .module_cache import CacheInfo
from .traits import Geometry, Traits

DEFAULT_STREAM = 1  # the legacy stream; 0 can also mean the per-thread one

Enqueue = Callable[[int], None]  # puts some work on the stream that it is given

_FORMATS = {"f16": "e", "f32": "f", "f64": "d", "s8": "b", "s16": "h", "s32": "i", "s64": "q"}
_UNSIGNED_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_MAP_TYPES = "u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f64", "bf16"  # as the driver numbers them
SWIZZLES = 0, 32, 64, 128


class TensorShape(NamedTuple):
    """A tensor map without its address. Axes run innermost first; `strides` are those of the outer axes, in bytes."""

    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int = 0  # 0, 32, 64 or 128 bytes
    steps: tuple[int, ...] | None = None  # takes every step-th element of the box along each axis
    # For im2col mode: how far the first and the last base pixel lie from an image's own, along each of its axes.
    # The box is then (channels, pixels), and its pixels are consecutive bases, through rows and images.
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    kind: str = "u"  # of its numbers: u, i, f or bf. Only copies that reduce depend on it

    def driver_arguments(self) -> dict[str, Any]:
        """Those of cuTensorMapEncodeTiled, or with corners of cuTensorMapEncodeIm2col, but for the address."""
        box: dict[str, Any] = {"boxDim": self.box}
        if self.corners:
            names = "pixelBoxLowerCorner", "pixelBoxUpperCorner", "channelsPerPixel", "pixelsPerColumn"
            box = dict(zip(names, (*self.corners, *self.box), strict=True))
        return {
            "tensorDataType": _MAP_TYPES.index(f"{self.kind}{8 * self.itemsize}"),
            "tensorRank": len(self.shape),
            "globalDim": self.shape,
            "globalStrides": self.strides,
            **box,
            "elementStrides": self.steps or (1,) * len(self.shape),
            "interleave": 0,
            "swizzle": SWIZZLES.index(self.swizzle),
            "l2Promotion": 3,  # 256 bytes
            "oobFill": 0,  # zeros
        }


class Resources(NamedTuple):
    """What a launch takes. The emulator has no registers to count, and no occupancy."""

    registers: int | None  # for each thread
    local_bytes: int  # for each thread
    shared_bytes: int  # for each block, static and dynamic
    blocks_per_sm: int | None


def code_of(parameter: Variable) -> str:
    """How `struct` packs it."""
    if parameter.dimensions or parameter.nbytes not in _UNSIGNED_FORMATS or parameter.vector > 1:
        return f"{parameter.nbytes}s"
    return _FORMATS.get(parameter.type) or _UNSIGNED_FORMATS[parameter.nbytes]


class ParameterBlock(NamedTuple):
    """How an entry's arguments are packed into one buffer, and where each begins in it."""

    format: struct.Struct
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, entry: Function) -> "ParameterBlock":
        codes, offsets, end = "<", [], 0
        for parameter in entry.parameters:
            padding = -end % parameter.alignment
            codes += f"{padding}x{code_of(parameter)}"
            offsets.append(end + padding)
            end += padding + parameter.nbytes
        return cls(struct.Struct(codes), tuple(offsets))


class Packet(ABC):
    """One kernel launch with a buffer for its arguments. Threads may share `send`, but not `pack`."""

    @abstractmethod
    def pack(self, arguments: Sequence[Any], stream: int) -> None: ...

    @abstractmethod
    def send(self) -> None: ...


class Device(ABC):
    """A GPU or the emulator, seen with the traits of one architecture."""

    name: str
    place: str  # "cuda:0" or "emulator": devices of one place share memory, streams and modules
    traits: Traits

    def __repr__(self) -> str:
        return f"<{self.place}: {self.name}, sm_{self.traits.arch}>"

    def with_traits(self, traits: Traits) -> Self:
        other = copy.copy(self)
        other.traits = traits
        return other

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work on the device."""

    def release_memory(self) -> None:
        """Waits for all work, and gives the memory of dropped arrays back to the driver, for other libraries to use."""
        self.synchronize()

    @abstractmethod
    def cache_info(self) -> CacheInfo:
        """Hits, misses and size of the module cache."""

    @abstractmethod
    def compile(self, source: Source) -> None:
        """Puts a module in the cache. Threads may do so at once."""

    @abstractmethod
    def load(self, source: Source, entry: Function, geometry: Geometry) -> Callable[[], Packet]:
        """Loads a module if it is not cached, checks the launch, and returns a maker of packets for it."""

    @abstractmethod
    def resources(self, source: Source, entry: Function, geometry: Geometry) -> Resources:
        """Of a launch that has been loaded."""

    @abstractmethod
    def variable(self, source: Source, name: str) -> int:
        """The address of a module's variable in global or constant memory."""

    @abstractmethod
    def map_encoder(self, tensor: TensorShape) -> Callable[[int], bytes]:
        """From an address to a tensor map."""

    @abstractmethod
    def allocate(self, nbytes: int, stream: int) -> int:
        """Memory that is ready in the order of `stream`, and outlives a graph capture in progress."""

    @abstractmethod
    def free(self, address: int, streams: Collection[int]) -> None:
        """Frees after the work now queued on `streams`. Garbage collection may call this at any time."""

    @abstractmethod
    def allocate_scratch(self, nbytes: int, stream: int) -> int:
        """Memory for one call; under capture it belongs to the graph."""

    @abstractmethod
    def free_scratch(self, address: int, stream: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        """Complete when it returns."""

    @abstractmethod
    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        """Complete when it returns."""

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def clear(self, address: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def exported(self, address: int) -> tuple[int, tuple[int, int]]:
        """The address as other libraries must see it, and the DLPack device that it is on."""

    @abstractmethod
    def create_stream(self) -> int: ...

    @abstractmethod
    def release_stream(self, stream: int) -> None: ...

    @abstractmethod
    def synchronize_stream(self, stream: int) -> None: ...

    @abstractmethod
    def order(self, stream: int, after: int) -> None:
        """Makes `stream` wait for the work now queued on `after`."""

    @abstractmethod
    def hold(self, owners: object, stream: int) -> None:
        """Keeps a reference to `owners` until the work now queued on `stream` is done."""

    @abstractmethod
    def capture(self, enqueue: Enqueue) -> Enqueue:
        """Records work without running it, and returns its replay."""

    @abstractmethod
    def time(self, enqueue: Enqueue) -> float:
        """Median seconds that the work takes on the device."""
