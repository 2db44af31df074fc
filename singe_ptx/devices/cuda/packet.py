"""A kernel launch, packed so that sending it costs little more than the driver call."""

import ctypes
from collections.abc import Sequence
from typing import Any

from ..protocol import Packet, ParameterBlock
from ..traits import Geometry
from . import driver
from .context import Context
from .driver import cu

_BUFFER_ALIGNMENT = 128  # of a tensor map


class CudaPacket(Packet):
    def __init__(self, context: Context, function: Any, name: str, block: ParameterBlock, geometry: Geometry) -> None:
        self._context, self._function, self._name = context, function, name
        self._pack_into = block.format.pack_into
        self._buffer = ctypes.create_string_buffer(block.format.size + _BUFFER_ALIGNMENT)
        self._start = -ctypes.addressof(self._buffer) % _BUFFER_ALIGNMENT
        # With a table of pointers the driver places the parameters, whose offsets differ between GPUs.
        first = ctypes.addressof(self._buffer) + self._start
        self._table = (ctypes.c_void_p * len(block.offsets))(*(first + offset for offset in block.offsets))
        self._table_address = ctypes.addressof(self._table) if block.offsets else 0
        self._config = _config(geometry)
        self._stream = 0

    def pack(self, arguments: Sequence[Any], stream: int) -> None:
        self._pack_into(self._buffer, self._start, *arguments)
        if stream != self._stream:
            self._config.hStream = self._stream = stream

    def send(self) -> None:
        (status,) = cu.cuLaunchKernelEx(self._config, self._function, self._table_address, 0)
        if not status:
            return
        # The driver refuses a function of another context than the current one, so only then do we ask which that is.
        with self._context.current():
            (status,) = cu.cuLaunchKernelEx(self._config, self._function, self._table_address, 0)
        if status:
            raise driver.failure(status, f"launching {self._name}")


def _config(geometry: Geometry) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
    config.sharedMemBytes = geometry.shared_bytes
    attributes = []
    if geometry.cluster and geometry.cluster != (1, 1, 1):
        cluster = cu.CUlaunchAttribute()
        cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = geometry.cluster
        attributes.append(cluster)
    if geometry.dependent and driver.version() >= driver.DEPENDENT_LAUNCH:
        dependent = cu.CUlaunchAttribute()
        dependent.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        dependent.value.programmaticStreamSerializationAllowed = 1
        attributes.append(dependent)
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config
