"""Choosing a device. Neither implementation is imported until it is asked for."""

import os
import re
import threading
import warnings
from functools import cache

from ..errors import ArgumentError
from .protocol import Device
from .traits import TIERS, Traits

_SPEC = re.compile(r"emulator|cuda(?::([0-9]{1,4}))?")
_ARCHS = {f"sm_{tier}": tier for tier in TIERS}
_lock = threading.RLock()


def get_device(spec: Device | str | None = None, arch: str | None = None) -> Device:
    """The device "cuda", "cuda:1" or "emulator", with kernels capped at `arch`, such as "sm_80".

    The defaults are SINGE_PTX_DEVICE and SINGE_PTX_ARCH, and then cuda:0 with no cap. On a machine with no NVIDIA
    driver or GPU the default is the emulator.
    """
    if isinstance(spec, Device):
        if arch is None:
            return spec
        spec = spec.place
    place = place_of(spec) if spec is not None else _from_environment()
    setting = "arch"
    if arch is None:
        arch, setting = os.environ.get("SINGE_PTX_ARCH") or None, "SINGE_PTX_ARCH"
    if arch is not None and (not isinstance(arch, str) or arch not in _ARCHS):
        raise ArgumentError(f"{setting}: expected one of {', '.join(_ARCHS)}; got {arch!r}")
    with _lock:
        return _open(place or _default_place(), _ARCHS[arch] if arch else None)


def gpu(ordinal: int) -> Device:
    """As `get_device` gives it, but quickly."""
    return _gpu(ordinal, os.environ.get("SINGE_PTX_ARCH"))


@cache
def _gpu(ordinal: int, _arch: str | None) -> Device:
    return get_device(f"cuda:{ordinal}")


def place_of(spec: object, setting: str = "device") -> str:
    """A spec in its full form. Touches no driver."""
    match = _SPEC.fullmatch(spec) if isinstance(spec, str) else None
    if not match:
        raise ArgumentError(f"{setting}: expected a device, 'cuda', 'cuda:N' or 'emulator'; got {spec!r}")
    return "emulator" if spec == "emulator" else f"cuda:{int(match[1] or 0)}"


def owner_of(address: int) -> Device:
    """The device whose memory holds `address`."""
    from .emulator.addresses import GLOBAL_BASE

    if address >= GLOBAL_BASE:
        return get_device("emulator")
    from .cuda.driver import ordinal_of

    return get_device(f"cuda:{ordinal_of(address)}")


def _from_environment() -> str | None:
    spec = os.environ.get("SINGE_PTX_DEVICE")
    return place_of(spec, "SINGE_PTX_DEVICE") if spec else None


@cache
def _default_place() -> str:
    from .cuda.driver import why_absent

    if reason := why_absent():
        message = f"{reason}, so kernels run on the emulator, which is slow. SINGE_PTX_DEVICE=emulator silences this."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return "emulator"
    return "cuda:0"


@cache
def _open(place: str, arch: int | None) -> Device:
    if arch:
        device = _open(place, None)
        posed = Traits.of(arch, device.traits.sm_count) if place == "emulator" else device.traits.capped(arch)
        return device if posed == device.traits else device.with_traits(posed)
    if place == "emulator":
        from .emulator.device import Emulator

        return Emulator()
    from .cuda.device import CudaDevice

    return CudaDevice(int(place.removeprefix("cuda:")))
