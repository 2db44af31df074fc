"""The Device protocol on NumPy. Work runs to its end when it is queued, so streams are always in order."""

import ctypes
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...arguments import dlpack
from ...source.syntax import Function
from ...source.text import Source
from ..module_cache import CacheInfo, ModuleCache
from ..protocol import DEFAULT_STREAM, Device, Enqueue, Packet, ParameterBlock, Resources, TensorShape
from ..traits import WARP, Geometry, Traits, sides
from . import tensor_map
from .batch import Grid
from .linking import Linked
from .memory import GlobalMemory
from .modules import LoadedModule
from .scheduler import run_grid

SM_COUNT = 4  # few, so that persistent loops wrap at small sizes
_MAX_BLOCKS_PER_SM = 32
_WORKSPACE_BYTES = 32


class _Packet(Packet):
    def __init__(self, submit: Callable[[bytes, int], None], block: ParameterBlock) -> None:
        self._submit, self._block = submit, block

    def pack(self, arguments: Sequence[Any], stream: int) -> None:
        self._packed = self._block.format.pack(*arguments), stream

    def send(self) -> None:
        self._submit(*self._packed)


class Emulator(Device):
    def __init__(self) -> None:
        self.name, self.place, self.traits = "PTX emulator", "emulator", Traits.of(90, SM_COUNT)
        self.memory = GlobalMemory()
        self._modules = ModuleCache(partial(LoadedModule, self.memory))
        self._handles = itertools.count(4096)
        self._spare_streams: list[int] = []
        self._recordings: dict[int, list[Callable[[], None]]] = {}

    def synchronize(self) -> None:
        pass

    def cache_info(self) -> CacheInfo:
        return self._modules.info()

    def compile(self, source: Source) -> None:
        self._modules.get(source)

    def load(self, source: Source, entry: Function, geometry: Geometry) -> Callable[[], Packet]:
        module = self._modules.get(source)
        module.require_architecture(self.traits)
        linked = module.entry(entry.name)
        self.traits.check(entry.name, geometry, linked.static_shared_bytes, entry.tuning)
        if geometry.cooperative:
            traits, threads = self.traits, -(-prod(geometry.block) // WARP) * WARP
            shared_bytes = linked.static_shared_bytes + geometry.shared_bytes
            counts = range(1, min(_MAX_BLOCKS_PER_SM, traits.threads_per_sm // threads) + 1)
            traits.require_resident(
                entry.name, geometry, sum(traits.shared_bytes_each(n) >= shared_bytes for n in counts)
            )
        geometry = geometry._replace(cluster=geometry.cluster or sides(entry.tuning.get("reqnctapercluster", 1)))

        def submit(parameters: bytes, stream: int) -> None:
            if stream in self._recordings:
                self._recordings[stream].append(partial(self._launch, linked, geometry, parameters))
            else:
                self._launch(linked, geometry, parameters)

        return partial(_Packet, submit, ParameterBlock.of(entry))

    def _launch(self, linked: Linked, geometry: Geometry, parameters: bytes) -> None:
        address = self.memory.allocate(len(parameters))
        workspace = self.memory.allocate(_WORKSPACE_BYTES) if geometry.cooperative else 0
        try:
            self.memory.view(address, len(parameters))[:] = np.frombuffer(parameters, np.uint8)
            if workspace:
                self.clear(workspace, _WORKSPACE_BYTES, DEFAULT_STREAM)
            run_grid(Grid(linked, geometry, self.traits, self.memory, address, workspace))
        finally:
            for each in filter(None, (address, workspace)):
                self.memory.free(each)

    def resources(self, source: Source, entry: Function, geometry: Geometry) -> Resources:
        linked = self._modules.get(source).entry(entry.name)
        symbols = linked.statements[0].frame.symbols
        local_bytes = sum(variable.nbytes for variable in symbols if variable.space == "local")
        return Resources(None, local_bytes, linked.static_shared_bytes + geometry.shared_bytes, None)

    def variable(self, source: Source, name: str) -> int:
        return self._modules.get(source).by_name[name]

    def map_encoder(self, tensor: TensorShape) -> Callable[[int], bytes]:
        return partial(tensor_map.encode, tensor)

    def allocate(self, nbytes: int, stream: int) -> int:
        return self.memory.allocate(nbytes)

    def free(self, address: int, streams: Collection[int]) -> None:
        self.memory.free(address)

    def allocate_scratch(self, nbytes: int, stream: int) -> int:
        return self.memory.allocate(nbytes)

    def free_scratch(self, address: int, stream: int) -> None:
        self.memory.free(address)

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(self.memory.view(address, nbytes).ctypes.data, host_address, nbytes)

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(host_address, self.memory.view(address, nbytes).ctypes.data, nbytes)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self.memory.view(destination, nbytes)[:] = self.memory.view(source, nbytes)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self.memory.view(address, nbytes)[:] = 0

    def exported(self, address: int) -> tuple[int, tuple[int, int]]:
        return self.memory.view(address, 1).ctypes.data if address else 0, (dlpack.CPU, 0)

    def create_stream(self) -> int:
        try:
            return self._spare_streams.pop()
        except IndexError:
            return next(self._handles)

    def release_stream(self, stream: int) -> None:
        self._spare_streams.append(stream)

    def synchronize_stream(self, stream: int) -> None:
        pass

    def order(self, stream: int, after: int) -> None:
        pass

    def hold(self, owners: object, stream: int) -> None:
        pass

    def capture(self, enqueue: Enqueue) -> Enqueue:
        recording = next(self._handles)
        launches = self._recordings[recording] = []
        try:
            enqueue(recording)
        finally:
            del self._recordings[recording]

        def replay(stream: int) -> None:
            for launch in launches:
                launch()

        return replay

    def time(self, enqueue: Enqueue) -> float:
        started = time.perf_counter()
        enqueue(DEFAULT_STREAM)
        return time.perf_counter() - started
