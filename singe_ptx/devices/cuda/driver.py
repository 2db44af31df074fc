"""Calling the driver: start-up, error codes and forks."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from ...errors import ArgumentError, DeviceError

try:
    from cuda.bindings import driver as _bindings
except ImportError:  # NVIDIA publishes no bindings for macOS
    _bindings = None
cu: Any = _bindings

# After one of these the context is unusable, for torch too.
_STICKY = {700, 702, 710, *range(714, 720)}
_STUB_LIBRARY, _NO_DEVICE = 34, 100

OLDEST = (12, 2)  # that comes with driver 535, and whose ptxas CI assembles with
DEPENDENT_LAUNCH = (12, 3)  # before it, a graph cannot capture one


class _Process:
    started = False
    forked_after_start = False


def _after_fork() -> None:
    _Process.forked_after_start = _Process.started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_usable() -> bool:
    return not _Process.forked_after_start


def require_usable() -> None:
    if _Process.forked_after_start:
        raise DeviceError(
            "CUDA cannot be used in a process that was forked after CUDA was initialised; "
            "start it with the 'spawn' method, as in multiprocessing.get_context('spawn')"
        )


def failure(status: Any, doing: str) -> DeviceError:
    message = f"{doing} failed with {getattr(status, 'name', status)}"
    if int(status) in _STICKY:
        message += (
            ": a kernel faulted, now or earlier. The CUDA context is lost, and only a new process can use the GPU"
        )
    return DeviceError(message)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a driver function and returns its first output, if it has one."""
    try:
        status, *outputs = function(*arguments)
    except RuntimeError as error:  # the driver lacks this entry point
        raise DeviceError(f"{function.__name__} is not available: {error}. {_cure_for_missing_entry()}") from None
    if status:
        raise failure(status, function.__name__)
    return outputs[0] if outputs else None


def _cure_for_missing_entry() -> str:
    major, minor = divmod(cu.cuDriverGetVersion()[1] // 10, 100)
    cure = f"run `pip install 'cuda-python=={major}.*'`" if major < cu.CUDA_VERSION // 1000 else "update the driver"
    return f"The CUDA bindings ask for more than this driver (CUDA {major}.{minor}) has: {cure}"


def why_absent() -> str | None:
    """Starts the driver. Says so if there is no driver or no GPU; one that is present but fails is an error."""
    require_usable()
    if cu is None:
        return "the CUDA bindings are not installed"
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError:
        return "no NVIDIA driver was found"
    if int(status) in (_STUB_LIBRARY, _NO_DEVICE):
        return "no NVIDIA GPU was found"
    if status:
        error = failure(status, "cuInit")
        raise DeviceError(f"{error}. In a process forked after another library used CUDA, use 'spawn' instead")
    if version() < OLDEST:
        (major, minor), least = version(), ".".join(map(str, OLDEST))
        raise DeviceError(
            f"this NVIDIA driver has CUDA {major}.{minor}, and the kernels need the PTX compiler of {least} or later: "
            "install driver 535 or newer, or set SINGE_PTX_DEVICE=emulator to run without the GPU"
        )
    _Process.started = True
    return None


def start() -> None:
    if reason := why_absent():
        raise DeviceError(f"CUDA was asked for, but {reason}")


@cache
def version() -> tuple[int, int]:
    """Of the CUDA that the driver has."""
    return divmod(call(cu.cuDriverGetVersion) // 10, 100)


def ordinal_of(address: int) -> int:
    if not why_absent():
        status, ordinal = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        if not status:
            return int(ordinal)
    raise ArgumentError(f"expected an address in device memory; got {address:#x}")
