"""`QuantizedWeight`."""

from collections.abc import Callable
from typing import Any, NoReturn
from weakref import WeakSet

from ..arguments.operand import Operand
from ..array import DeviceArray, empty
from ..calling.recognition import OWN_TYPES
from ..devices.protocol import Device
from ..dtypes import FLOAT, LONG_NAMES, short_name
from ..errors import ArgumentError
from ..kernels.packed.loading import unpack_step
from ..kernels.packed.packing import Packing
from .memory import launch, naming

_LIVE: WeakSet["QuantizedWeight"] = WeakSet()
_VISITORS: list[Callable[["QuantizedWeight"], None]] = []


class QuantizedWeight:
    """A layer's weight, or its experts', on a device. Made by `from_checkpoint`, `quantize`, `concat` and `stack`."""

    def __init__(self, memory: DeviceArray, packing: Packing) -> None:
        # Products read it before the kernel ahead of them has ended, and on any stream. So it must be complete now.
        memory[:1].numpy()
        memory._allocation.home = None
        self._memory, self._packing, self._layout = memory, packing, packing.layout()
        self._allocation, self.pointer = memory._allocation, memory.pointer
        self._fingerprint = (memory.device, packing)
        self._for_torch: tuple[Any, str] = (None, "")
        _LIVE.add(self)
        for visit in _VISITORS:
            visit(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """(outputs, inputs), after any axis of experts."""
        return self._packing.shape

    @property
    def nbytes(self) -> int:
        return self._packing.nbytes

    @property
    def device(self) -> Device:
        return self._memory.device

    def dequantize(self, dtype: Any) -> DeviceArray:
        """The values that it stands for, as f16, bf16 or f32."""
        with naming("dequantize: dtype"):
            if dtype is None or (name := short_name(dtype)) not in FLOAT:
                raise ArgumentError(f"expected float16, bfloat16 or float32; got {dtype}")
        out = empty(self.shape, LONG_NAMES[name], self.device)
        launch(self.device, [unpack_step(self._packing, name, self.device.traits)], packed=self._memory, out=out)
        return out

    def __repr__(self) -> str:
        return f"<QuantizedWeight {self._packing.format}{list(self.shape)} on {self.device.place}>"

    def __copy__(self) -> "QuantizedWeight":
        return self

    def __deepcopy__(self, _: Any) -> "QuantizedWeight":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a QuantizedWeight has no stored form; keep the checkpoint that it came from")

    def _operand(self) -> Operand:
        return Operand(self.pointer, self._layout, self.device, self, "it is a QuantizedWeight", self._allocation)


def for_each_weight(visit: Callable[[QuantizedWeight], None]) -> None:
    """Visits those that there are, and each later one as it is made."""
    _VISITORS.append(visit)
    for weight in list(_LIVE):
        visit(weight)


OWN_TYPES.add(QuantizedWeight)
