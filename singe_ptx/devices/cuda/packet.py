"""A kernel launch, packed so that sending it costs little more than the driver call."""

from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..protocol import Packet, ParameterBlock
from ..traits import Geometry, Sides
from . import driver
from .context import Context
from .driver import cu

_BUFFER_ALIGNMENT = 128  # of a tensor map


class CudaPacket(Packet):
    def __init__(self, context: Context, function: Any, name: str, block: ParameterBlock, geometry: Geometry) -> None:
        self._context, self._function, self._name = context, function, name
        self._pack_into = block.format.pack_into
        self._buffer = array("B", bytes(block.format.size + _BUFFER_ALIGNMENT))
        address, _ = self._buffer.buffer_info()
        self._start = -address % _BUFFER_ALIGNMENT
        # With a table of pointers the driver places the parameters, whose offsets differ between GPUs.
        self._table = array("Q", map((address + self._start).__add__, block.offsets))
        self._table_address, _ = self._table.buffer_info()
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
    if attributes := _attributes(geometry.cluster, geometry.dependent, geometry.cooperative):
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config


@cache
def _attributes(cluster: Sides | None, is_dependent: bool, is_cooperative: bool) -> list[Any]:
    attributes = []
    if cluster and cluster != (1, 1, 1):
        attributes.append(each := cu.CUlaunchAttribute())
        each.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        each.value.clusterDim.x, each.value.clusterDim.y, each.value.clusterDim.z = cluster
    if is_dependent and driver.version() >= driver.DEPENDENT_LAUNCH:
        attributes.append(each := cu.CUlaunchAttribute())
        each.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        each.value.programmaticStreamSerializationAllowed = 1
    if is_cooperative:
        attributes.append(each := cu.CUlaunchAttribute())
        each.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        each.value.cooperative = 1
    return attributes
