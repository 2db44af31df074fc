"""Bad calls are refused by name, with nothing written."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests.harness import assert_same_bits, poisoned, random
from tests.snippets import SAXPY

NAME = "matmul_bf16_f32"


def read_only(array):
    array.flags.writeable = False
    return array


BAD = {
    "dtype": ("lhs", {"lhs": np.ones((4, 6), np.float16)}),
    "unknown dtype": ("lhs", {"lhs": np.ones((4, 6), np.complex64)}),
    "rank": ("lhs", {"lhs": np.ones(24, bfloat16)}),
    "size": ("rhs", {"rhs": np.ones((7, 8), bfloat16)}),
    "short buffer": ("lhs", {"reduction": 7}),
    "reversed view": ("lhs", {"lhs": np.ones((4, 6), bfloat16)[::-1]}),
    "last stride": ("rhs", {"rhs": np.ones((6, 16), bfloat16)[:, ::2]}),
    "no array": ("lhs", {"lhs": [[1.0]]}),
    "read-only": ("out", {"out": read_only(poisoned((4, 8), np.float32))}),
    "rows of out on each other": ("out", {"output_row_stride": 3}),
    "missing": ("rhs", {"rhs": None}),
    "extra": ("depth", {"depth": 3}),
    "fraction": ("rows", {"rows": 2.5}),
    "negative": ("rows", {"rows": -1}),
    "past i32": ("columns", {"columns": 2**31}),
    "huge": ("columns", {"columns": 10**5000}),
    "redundant count": ("output_len", {"output_len": 31}),
    "address without sizes": ("rows", {"lhs": 4096}),
    "stream": ("stream", {"stream": "fast"}),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_argument_is_named(case):
    parameter, changes = BAD[case]
    arguments = {"out": poisoned((4, 8), np.float32), "lhs": random((4, 6), bfloat16), "rhs": random((6, 8), bfloat16)}
    arguments |= changes
    with pytest.raises(sp.ArgumentError, match=f"^{NAME}: {parameter}: .*expected") as raised:
        sp.Launcher(NAME).run(**arguments)
    assert isinstance(raised.value, ValueError)
    assert_same_bits(arguments["out"], poisoned((4, 8), np.float32))


def test_too_many_arguments():
    with pytest.raises(sp.ArgumentError, match="at most 12 arguments"):
        sp.Launcher(NAME).run(*[0] * 13)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(sp.ArgumentError, match=f"did you mean '{NAME}'"):
        sp.Launcher("matmul_bf16f32")


def test_overlap_is_checked_on_every_call_and_means_shared_elements():
    memory = sp.zeros((8, 16), np.float32)
    halves = sp.DeviceArray.from_pointer(memory.pointer, (8, 32), bfloat16, owner=memory)
    matmul, rhs = sp.Launcher(NAME), sp.to_device(random((8, 8), bfloat16))
    matmul.run(memory[:, :8], halves[:, 16:24], rhs)
    with pytest.raises(sp.ArgumentError, match=r"out: .* shares no element with lhs"):
        matmul.run(memory[:, :8], halves[:, 8:16], rhs)


def test_bind_takes_no_host_arrays():
    with pytest.raises(sp.ArgumentError, match="out: expected a device array"):
        sp.Launcher(NAME).bind(poisoned((4, 8), np.float32), random((4, 6), bfloat16), random((6, 8), bfloat16))


def test_arrays_on_two_devices(gpu, emulator):
    out, matrix = sp.empty((8, 8), np.float32, gpu), sp.zeros((8, 8), bfloat16, emulator)
    with pytest.raises(sp.ArgumentError, match="lhs: expected an array on cuda:0"):
        sp.Launcher(NAME).run(out, matrix, matrix)


@pytest.mark.parametrize(
    ("changes", "parameter"),
    [
        ({"n": 2**32}, "n"),
        ({"n": None}, "n"),
        ({"n": np.ones(1)}, "n"),
        ({"a": 1e39}, "a"),
        ({"a": "2"}, "a"),
        ({"x": np.ones(4, np.float32)[::-1]}, "x"),
        ({"grid": 1.0}, "grid"),
        ({"grid": (1, 65536)}, "grid"),
        ({"block": 0}, "block"),
        ({"block": 1025}, "block"),
        ({"shared_bytes": 2**20}, "shared_bytes"),
        ({"cluster": 16, "grid": 16}, "cluster"),
    ],
)
def test_a_bad_argument_of_a_users_kernel_is_named(changes, parameter):
    arguments = {"x": np.ones(4, np.float32), "y": np.ones(4, np.float32), "a": 2, "n": 4, "grid": 1, "block": 32}
    with pytest.raises(sp.ArgumentError, match=f"^saxpy: {parameter}: expected"):
        sp.Launcher.from_ptx(SAXPY).run(**(arguments | changes))
    assert (arguments["y"] == 1).all()


@pytest.mark.parametrize(("spec", "arch"), [("gpu", None), ("cuda:-1", None), (0, None), ("emulator", "sm_70")])
def test_a_bad_device_spec(spec, arch):
    with pytest.raises(sp.ArgumentError, match="expected"):
        sp.get_device(spec, arch)
