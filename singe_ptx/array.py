"""`DeviceArray` and its constructors."""

from math import prod
from typing import Any

import numpy as np

from .arguments import dlpack, scalars, views
from .arguments.layout import Layout, share_elements, view
from .arguments.operand import Operand, layout_at
from .arguments.placement import choose_device, choose_stream, hold_borrowed
from .arguments.readers import read_array
from .calling.copying import copy_elements
from .devices import get_device, owner_of
from .devices.allocation import Allocation
from .devices.protocol import DEFAULT_STREAM, Device
from .dtypes import ITEMSIZE, LONG_NAMES, NUMPY, short_name
from .errors import ArgumentError
from .stream import handle_of, stream_behind

MAX_RANK = 32


class DeviceArray:
    """Typed, shaped, strided device memory, made by `to_device`, `empty` and `zeros`. It has no arithmetic."""

    __slots__ = ("__weakref__", "_allocation", "_fingerprint", "_layout", "pointer")

    def __init__(self, allocation: Allocation, pointer: int, layout: Layout) -> None:
        self._allocation, self.pointer = allocation, pointer
        self._layout = layout_at(pointer, layout.dtype, layout.shape, layout.strides)
        self._fingerprint = (allocation.device, self._layout)

    @classmethod
    def from_pointer(
        cls,
        address: int,
        shape: Any,
        dtype: Any,
        strides: Any = None,
        device: Device | str | None = None,
        owner: object = None,
    ) -> "DeviceArray":
        """An array over existing device memory, which `owner` keeps alive. `strides` count elements."""
        address, layout = scalars.CONVERTERS["u64"](address), _compact(shape, dtype)
        if strides is not None:
            layout = layout._replace(strides=scalars.lengths(strides, "strides"))
            if len(layout.strides) != layout.rank:
                raise ArgumentError(f"strides: expected one for each axis of {layout.shape}; got {layout.strides}")
            if address + layout.span * layout.itemsize >= 2**63:
                raise ArgumentError(f"strides: expected an extent below 2**63 bytes; got {layout.strides}")
        place = owner_of(address) if device is None and layout.size else get_device(device)
        return cls(Allocation(place, address, owner), address, layout)

    @property
    def device(self) -> Device:
        return self._allocation.device

    @property
    def dtype(self) -> np.dtype:
        return NUMPY[self._layout.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, as the kernels count them."""
        return self._layout.strides

    @property
    def ndim(self) -> int:
        return self._layout.rank

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def nbytes(self) -> int:
        return self.size * self._layout.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype.name}{list(self.shape)} on {self.device.place}>"

    def __getitem__(self, index: Any) -> "DeviceArray":
        """A view, by integers, slices with a positive step, `...` and None."""
        offset, layout = views.sliced(self._layout, index)
        return DeviceArray(self._allocation, self.pointer + offset * layout.itemsize, layout)

    def transpose(self, *axes: Any) -> "DeviceArray":
        return DeviceArray(self._allocation, self.pointer, views.transposed(self._layout, _unpacked(axes)))

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    def reshape(self, *shape: Any) -> "DeviceArray":
        """A view, never a copy. One length may be -1."""
        return DeviceArray(self._allocation, self.pointer, views.reshaped(self._layout, _unpacked(shape)))

    def numpy(self, stream: Any = None) -> np.ndarray:
        """A copy on the host, made after our work on this array on any stream."""
        source = self if self._layout.is_compact else to_device(self, stream=stream)
        result = np.empty(self.shape, self.dtype)
        handle = source._after_uses(stream)
        if self.size:
            self.device.download(result.ctypes.data, source.pointer, self.nbytes, handle)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a DeviceArray is not copied to the host implicitly; call its numpy()")

    def copy_from(self, array: Any, stream: Any = None) -> None:
        """Overwrites the elements with those of a host or device array of the same shape and dtype."""
        source, layout = _read_source(array, "copy_from"), self._layout
        if source.layout[:2] != layout[:2]:
            got = f"{source.layout.dtype}{list(source.layout.shape)}"
            raise ArgumentError(f"copy_from: array: expected {layout.dtype}{list(layout.shape)}; got {got}")
        if layout.repeats_elements():
            raise ArgumentError(f"copy_from: expected each element at its own address; got strides {layout.strides}")
        device = choose_device({"this array": self._operand(), "copy_from: array": source}, None)
        if stream is None and source.current_stream:
            stream = source.current_stream()
        handle = choose_stream(device, [source], stream)
        self._after_uses(stream)
        if not self.size:
            return
        if source.allocation:
            source.allocation.order_after_uses(handle)
        if source.on_host and layout.is_compact:
            host = np.ascontiguousarray(view(source.address, source.layout))
            device.upload(self.pointer, host.ctypes.data, self.nbytes, handle)
        elif source.on_host or share_elements(self.pointer, layout, source.address, source.layout):
            self.copy_from(to_device(array, device, stream), stream)
        else:
            copy_elements(device, self.pointer, layout, source.address, source.layout, handle)
            hold_borrowed(device, [source], handle)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.exported(0)[1]

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"this array is on {self.device.place}, and is not exported to another device")
        if copy:
            return to_device(self).__dlpack__(stream=stream, max_version=max_version)
        if stream != -1:
            self._after_uses(stream_behind(stream))
        address, device = self.device.exported(self.pointer if self.size else 0)
        return dlpack.export(address, self._layout, self, device, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.__dlpack_device__()[0] != dlpack.CUDA:
            raise AttributeError("an array of the emulator is not in CUDA memory")
        self._after_uses(DEFAULT_STREAM)
        return {
            "version": 3,
            "data": (self.pointer if self.size else 0, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": tuple(stride * self._layout.itemsize for stride in self.strides),
            "stream": DEFAULT_STREAM,
        }

    def _operand(self) -> Operand:
        return Operand(self.pointer, self._layout, self.device, self, allocation=self._allocation)

    def _after_uses(self, stream: Any) -> int:
        handle = handle_of(stream, self.device)
        self._allocation.order_after_uses(handle)
        self._allocation.use(handle, stream)
        return handle


def empty(shape: Any, dtype: Any, device: Device | str | None = None, stream: Any = None) -> DeviceArray:
    """A row-major array with unspecified contents."""
    layout, place = _compact(shape, dtype), get_device(device)
    allocation = Allocation.new(place, layout.size * layout.itemsize, handle_of(stream, place), stream)
    return DeviceArray(allocation, allocation.address, layout)


def zeros(shape: Any, dtype: Any, device: Device | str | None = None, stream: Any = None) -> DeviceArray:
    """A row-major array of zeros."""
    array = empty(shape, dtype, device, stream)
    if array.size:
        array.device.clear(array.pointer, array.nbytes, handle_of(stream, array.device))
    return array


def to_device(array: Any, device: Device | str | None = None, stream: Any = None) -> DeviceArray:
    """A row-major copy of a host or device array. A device array stays on its device unless `device` says otherwise."""
    source = _read_source(array, "to_device")
    place, given_stream = get_device(source.device if device is None else device), stream
    if stream is None and source.current_stream:
        stream = source.current_stream()
    if source.device and source.device.place != place.place:  # by way of the host, which needs no peer access
        array, stream = to_device(array).numpy(), given_stream
    result = empty(source.layout.shape, LONG_NAMES[source.layout.dtype], place, stream)
    result.copy_from(array, stream)
    return result


def _read_source(array: Any, function: str) -> Operand:
    try:
        source = read_array(np.asarray(array) if isinstance(array, np.generic) else array)
        if source.layout.packing:
            raise ArgumentError("expected an array; got a QuantizedWeight: pass its dequantize(dtype)")
        return source
    except ArgumentError as error:
        raise ArgumentError(f"{function}: array: {error}") from None


def _compact(shape: Any, dtype: Any) -> Layout:
    lengths = scalars.lengths(shape, "a shape")
    if dtype is None:
        raise ArgumentError("dtype: expected a NumPy or ml_dtypes dtype; got None")
    name = short_name(dtype)
    if len(lengths) > MAX_RANK or prod(max(length, 1) for length in lengths) * ITEMSIZE[name] >= 2**63:
        raise ArgumentError(f"shape: expected at most {MAX_RANK} axes and under 2**63 bytes; got {lengths[:MAX_RANK]}")
    return Layout.compact(name, *lengths)


def _unpacked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments
