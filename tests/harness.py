"""Running a kernel on NumPy arrays so that any stray access shows, and comparing its results."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

import singe_ptx as sp
from singe_ptx.devices.emulator.memory import POISON
from singe_ptx.kernels import registry

FEW_SMS = 4  # of the devices that tests plan for
guard_bytes = 0  # set by conftest: the emulator needs none, since it checks each access to the byte


def random(shape, dtype, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def poisoned(shape, dtype):
    """NaN in every floating-point type, and large in the integer ones."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = _poison(array.nbytes)
    return array


def laid_out(array, pad=0, offset=0):
    """A copy with `pad` spare elements after each row, which starts `offset` elements past a 16-byte boundary."""
    padded = (*array.shape[:-1], array.shape[-1] + pad)
    size = int(np.prod(padded))
    buffer = poisoned(size + offset + 16, array.dtype)
    start = -buffer.ctypes.data % 16 // array.itemsize + offset
    view = buffer[start : start + size].reshape(padded)[..., : array.shape[-1]]
    view[...] = array
    return view


def with_rank(array, rank=3):
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def run(device, name, *args, **kwargs):
    """Runs a kernel on device copies of the arrays, and brings back those that it writes.

    Each copy keeps its strides and alignment, has poison in its gaps, and on a GPU lies between guard zones. Any byte
    that changes outside the written arrays fails the test. Returns the plan, as `Launch.explain` puts it.
    """
    kernel = registry.find(name)
    given = dict(zip((parameter.name for parameter in kernel.parameters), args, strict=False)) | kwargs
    arrays = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
    written = {array.name for array in kernel.arrays if array.role != "in"}
    regions = [_Region(device, group) for group in _sharing_memory(arrays)]
    placed = {key: sp.empty(array.shape, array.dtype, device) for key, array in arrays.items() if not array.size}
    placed |= {key: region.device_view(key) for region in regions for key in region.arrays}
    launch = sp.Launcher(name, device).bind(**(given | placed))
    launch.run()
    for region in regions:
        region.bring_back(written)
    return launch.explain()


def assert_planned(device, plan, variant):
    """A whole GPU has so many SMs that it gives a test's small sizes other tiles."""
    assert variant in plan or device.traits.sm_count > FEW_SMS, f"no {variant} in {plan}"


def assert_within(got, exact, allowed):
    """Element by element. NaN and infinities must be just where `exact` has them."""
    got, exact = np.asarray(got).astype(np.float64), np.asarray(exact, np.float64)
    assert got.shape == exact.shape
    with np.errstate(invalid="ignore"):
        right = np.where(
            np.isfinite(exact), np.abs(got - exact) <= allowed, (got == exact) | (np.isnan(got) & np.isnan(exact))
        )
    if not right.all():
        first = tuple(int(i) for i in np.argwhere(~right)[0])
        raise AssertionError(
            f"{(~right).sum()} of {right.size} are wrong; at {first}, {got[first]} should be {exact[first]}"
        )


def assert_close(got, exact, tolerance):
    """|error| <= tolerance * (|exact| + its root mean square), the measure of the kernels that sum products."""
    exact = np.asarray(exact, np.float64)
    finite = exact[np.isfinite(exact)]
    assert_within(got, exact, tolerance * (np.abs(exact) + (np.sqrt(np.mean(finite**2)) if finite.size else 0)))


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"), strict=True)


def _poison(nbytes):
    return np.full(nbytes // 2 + 1, POISON, np.uint16).view(np.uint8)[:nbytes]


def _sharing_memory(arrays):
    groups, end = [], 0
    for key, array in sorted(arrays.items(), key=lambda item: byte_bounds(item[1])):
        if array.size:
            low, high = byte_bounds(array)
            if low >= end:
                groups.append({})
            groups[-1][key] = array
            end = max(end, high)
    return groups


class _Region:
    """One device buffer, for arrays whose bytes interleave on the host."""

    def __init__(self, device, arrays):
        self.arrays = arrays
        lows, highs = zip(*map(byte_bounds, arrays.values()), strict=True)
        self._origin = min(lows) // 16 * 16 - guard_bytes
        self._image = _poison(max(highs) + guard_bytes - self._origin)
        for key, array in arrays.items():
            self._view(self._image, key)[...] = array
        self._buffer = sp.to_device(self._image, device)

    def device_view(self, key):
        array, buffer = self.arrays[key], self._buffer
        address, strides = (
            buffer.pointer + array.ctypes.data - self._origin,
            [s // array.itemsize for s in array.strides],
        )
        return sp.DeviceArray.from_pointer(address, array.shape, array.dtype, strides, buffer.device, buffer)

    def bring_back(self, written):
        after = self._buffer.numpy()
        for key in written & self.arrays.keys():
            self.arrays[key][...] = self._view(self._image, key)[...] = self._view(after, key)
        changed = np.flatnonzero(after != self._image)
        assert not changed.size, (
            f"{changed.size} bytes changed in or around {list(self.arrays)}, from {changed[0] - guard_bytes}"
        )

    def _view(self, image, key):
        array = self.arrays[key]
        return np.ndarray(array.shape, array.dtype, image, array.ctypes.data - self._origin, array.strides)
