"""The Device protocol on the CUDA driver."""

from collections.abc import Callable, Collection
from functools import partial
from math import prod
from typing import Any

from ...arguments import dlpack
from ...errors import DeviceError
from ...source.syntax import Function
from ...source.text import Source
from ..module_cache import CacheInfo, ModuleCache
from ..protocol import Device, Enqueue, Packet, ParameterBlock, Resources, TensorShape
from ..traits import TIERS, Geometry, Traits
from . import driver, modules, tensor_map
from .context import Context
from .driver import call, cu
from .memory import PlainMemory, Pool
from .packet import CudaPacket

_MAX_CHECKED = 4096


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        self._context = context = Context(ordinal)
        self.place = f"cuda:{ordinal}"
        self.name = call(cu.cuDeviceGetName, 256, context.device).partition(b"\0")[0].decode()
        arch = 10 * context.attribute("COMPUTE_CAPABILITY_MAJOR") + context.attribute("COMPUTE_CAPABILITY_MINOR")
        if arch < TIERS[0]:
            raise DeviceError(f"{self.name} is sm_{arch}, and the kernels need sm_{TIERS[0]} (Turing) or newer")
        self._shared_bytes = context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        sm_count, threads = (
            context.attribute("MULTIPROCESSOR_COUNT"),
            context.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        )
        self.traits = Traits(arch, sm_count, self._shared_bytes, threads, arch == 90, driver.version() >= (12, 4))
        self.memory = Pool(context) if context.attribute("MEMORY_POOLS_SUPPORTED") else PlainMemory(context)
        self._modules = ModuleCache(partial(modules.load_module, context))
        self._functions: dict[tuple[Source, str], tuple[Any, int, ParameterBlock]] = {}
        self._checked: dict[tuple, Callable[[], Packet]] = {}  # most new token counts keep their launch's shape

    def _call(self, function: Callable[..., Any], *arguments: Any) -> None:
        with self._context.current():
            call(function, *arguments)

    def synchronize(self) -> None:
        self.memory.free_postponed()
        with self._context.current():
            call(cu.cuCtxSynchronize)
            self._context.release_finished()

    def release_memory(self) -> None:
        self.synchronize()
        with self._context.current():
            self.memory.release_idle()

    def cache_info(self) -> CacheInfo:
        return self._modules.info()

    def compile(self, source: Source) -> None:
        self._modules.get(source)

    def load(self, source: Source, entry: Function, geometry: Geometry) -> Callable[[], Packet]:
        driver.require_usable()
        module = self._modules.get(source)
        if not (packets := self._checked.get(key := (source.text, entry.name, geometry, self.traits))):
            if len(self._checked) >= _MAX_CHECKED:
                self._checked.clear()
            packets = self._checked[key] = self._packets(module, source, entry, geometry)
        return packets

    def _packets(self, module: Any, source: Source, entry: Function, geometry: Geometry) -> Callable[[], Packet]:
        if not (found := self._functions.get(key := (source, entry.name))):
            with self._context.outside_capture():
                function = modules.function_in(module, entry.name, self._shared_bytes)
            found = self._functions[key] = (*function, ParameterBlock.of(entry))
        function, static_shared_bytes, block = found
        self.traits.check(entry.name, geometry, static_shared_bytes, entry.tuning)
        if geometry.cooperative:
            self.traits.require_resident(
                entry.name, geometry, self.resources(source, entry, geometry).blocks_per_sm or 0
            )
        geometry = self.traits.spread(geometry, static_shared_bytes)
        return partial(CudaPacket, self._context, function, entry.name, block, geometry)

    def resources(self, source: Source, entry: Function, geometry: Geometry) -> Resources:
        function, static, _ = self._functions[source, entry.name]
        dynamic = self.traits.spread(geometry, static).shared_bytes
        with self._context.current():
            registers, local = (modules.attribute(function, name) for name in ("NUM_REGS", "LOCAL_SIZE_BYTES"))
            blocks = call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, prod(geometry.block), dynamic)
        return Resources(registers, local, static + dynamic, blocks)

    def variable(self, source: Source, name: str) -> int:
        module = self._modules.get(source)
        with self._context.outside_capture():
            return int(call(cu.cuModuleGetGlobal, module, name.encode()))

    def map_encoder(self, tensor: TensorShape) -> Callable[[int], bytes]:
        return tensor_map.encoder(self._context, tensor)

    def allocate(self, nbytes: int, stream: int) -> int:
        return self.memory.allocate(nbytes, stream)

    def free(self, address: int, streams: Collection[int]) -> None:
        self.memory.free(address, streams)

    def allocate_scratch(self, nbytes: int, stream: int) -> int:
        return self.memory.allocate_scratch(nbytes, stream)

    def free_scratch(self, address: int, stream: int) -> None:
        self.memory.free_scratch(address, stream)

    def upload(self, address: int, host_address: int, nbytes: int, stream: int) -> None:
        self._copy_with_host(cu.cuMemcpyHtoDAsync, address, host_address, nbytes, stream)

    def download(self, host_address: int, address: int, nbytes: int, stream: int) -> None:
        self._copy_with_host(cu.cuMemcpyDtoHAsync, host_address, address, nbytes, stream)

    def _copy_with_host(
        self, copy: Callable[..., Any], destination: int, source: int, nbytes: int, stream: int
    ) -> None:
        with self._context.current():
            if self._context.is_capturing(stream):
                raise DeviceError("a host array cannot be copied while its stream is capturing a graph")
            call(copy, destination, source, nbytes, stream)
            call(cu.cuStreamSynchronize, stream)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self._call(cu.cuMemcpyDtoDAsync, destination, source, nbytes, stream)

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        self._call(cu.cuMemsetD8Async, address, 0, nbytes, stream)

    def exported(self, address: int) -> tuple[int, tuple[int, int]]:
        return address, (dlpack.CUDA, self._context.ordinal)

    def create_stream(self) -> int:
        return self._context.create_stream()

    def release_stream(self, stream: int) -> None:
        self._context.release_stream(stream)

    def synchronize_stream(self, stream: int) -> None:
        self._call(cu.cuStreamSynchronize, stream)

    def order(self, stream: int, after: int) -> None:
        self._context.order(stream, after)

    def hold(self, owners: object, stream: int) -> None:
        self._context.hold(owners, stream)

    def capture(self, enqueue: Enqueue) -> Enqueue:
        return self._context.capture(enqueue)

    def time(self, enqueue: Enqueue) -> float:
        return self._context.time(enqueue)
