"""`Launcher`: a kernel, ready to be called."""

import inspect
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from .calling.bound import BoundCall
from .calling.front import Front, signature_of
from .calling.named import named_kernel
from .calling.repeat import Repeat, Repeats
from .calling.user import UserKernel
from .devices import place_of
from .devices.protocol import Device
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

        `run` and `bind` then also take `grid`, `block`, `cluster` and `shared_bytes`.
        """
        launcher = cls.__new__(cls)
        launcher._start(UserKernel(source, entry), device)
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
        repeats = Repeats[Repeat]()
        find = repeats.find

        # A function of its own for each launcher, so that help() shows this kernel's parameters.
        def run(*args: Any, stream: Any = None, **kwargs: Any) -> None:
            values, keywords = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
            repeat, late, key = find(values, keywords)
            if repeat and repeat.run(values, late, stream):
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

    def __repr__(self) -> str:
        return f"<Launcher {self.name}{self._front.signature}>"
