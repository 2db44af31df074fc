"""`Launcher`: a kernel, ready to be called."""

import inspect
import os
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

from .array import DeviceArray
from .calling.bound import BoundCall
from .calling.front import Front, signature_of
from .calling.named import named_kernel
from .calling.repeat import Repeat, Repeats
from .calling.user import UserKernel
from .calling.user_code import expanded_code, plain_code
from .devices import get_device, place_of
from .devices.protocol import Device
from .dtypes import ITEMSIZE, short_name
from .errors import ArgumentError
from .launch import Launch


class Launcher:
    """One kernel. Creating it is cheap and touches no GPU; it may be shared by threads.

    It runs where its arrays are, else on `device`, else on the default device (see `get_device`).
    """

    def __init__(self, name: str, device: Device | str | None = None) -> None:
        self._start(named_kernel(name), device)

    @classmethod
    def from_ptx(
        cls, source: str | os.PathLike[str], entry: str | None = None, device: Device | str | None = None
    ) -> Self:
        """An entry of anyone's PTX, from a `Path` or a `str` of text. `entry` may be left out if there is only one.

        `run` and `bind` then also take `grid`, `block`, `cluster`, `shared_bytes`, `cooperative` and `dependent`.
        """
        launcher, code = cls.__new__(cls), plain_code(source, entry)
        launcher._start(UserKernel(lambda tier: code, 0), device)
        return launcher

    @classmethod
    def from_template(
        cls,
        path: str | os.PathLike[str],
        entry: str | None = None,
        device: Device | str | None = None,
        **constants: Any,
    ) -> Self:
        """As `from_ptx`, for a file that is expanded as ours are, with the device's tier as ARCH. It runs as code."""
        launcher = cls.__new__(cls)
        launcher._start(
            UserKernel(partial(expanded_code, path, entry, constants), get_device(device).traits.tier), device
        )
        return launcher

    def _start(self, front: Front, device: Device | str | None) -> None:
        self._front = front
        self._device = device if device is None or isinstance(device, Device) else place_of(device)

    @property
    def name(self) -> str:
        return self._front.name

    @cached_property
    def run(self) -> Callable[..., None]:
        """Launches the kernel: `run(*args, stream=None, **kwargs)`, with arguments by position or by name."""
        front, device = self._front, self._device
        repeats = Repeats()

        # A function of its own for each launcher, so that help() shows this kernel's parameters.
        def run(*args: Any, stream: Any = None, **kwargs: Any) -> None:
            values, keywords = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
            results, key = repeats.run(values, keywords, stream)
            if results is not None:
                return
            call = BoundCall.of(front, device, args, kwargs)
            call.run(stream)
            if key and call.is_on_device:
                repeats.add(key, Repeat(front, call, values, keywords))

        stream = inspect.Parameter("stream", inspect.Parameter.KEYWORD_ONLY, default=None)
        run.__signature__ = signature_of([*front.signature.parameters.values(), stream])  # type: ignore[attr-defined]
        run.__qualname__ = f"{front.name}.run"
        run.__doc__ = f"{front.summary}\n\nReturns None, and is asynchronous unless a host array is involved."
        return run

    def bind(self, *args: Any, **kwargs: Any) -> Launch:
        """Checks and packs a call once, and loads its modules. The arrays must be on the device, and are kept alive."""
        return Launch(BoundCall.of(self._front, self._device, args, kwargs))

    def variable(self, name: str, dtype: Any) -> DeviceArray:
        """A .global or .const variable of your own module, as an array with one axis, on the launcher's device."""
        try:
            if not isinstance(self._front, UserKernel):
                raise ArgumentError("expected a launcher of your own PTX; the package's kernels have no variables")
            device, itemsize = get_device(self._device), ITEMSIZE[short_name(dtype)]
            address, nbytes = self._front.variable(name, device)
            if nbytes % itemsize:
                raise ArgumentError(f"dtype: expected one that divides {nbytes} bytes; got {short_name(dtype)}")
            return DeviceArray.from_pointer(address, nbytes // itemsize, dtype, device=device)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: variable: {error}") from None

    def __repr__(self) -> str:
        return f"<Launcher {self.name}{self._front.signature}>"
