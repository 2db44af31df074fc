"""Devices for the tests: the GPU if there is one, else the emulator."""

import os
import warnings
from dataclasses import replace
from functools import cache

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores

import pytest
from hypothesis import HealthCheck, settings

import singe_ptx as sp
from tests import harness

pytest_plugins = ["tests.variant_coverage"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

TIERS = (75, 80, 90)

with warnings.catch_warnings(action="ignore"):
    DEFAULT = sp.get_device()
HAS_GPU = DEFAULT.place != "emulator"
if not HAS_GPU:
    os.environ["SINGE_PTX_DEVICE"] = "emulator"


@cache
def device_at(tier):
    """A GPU is planned for as the emulator is, with few SMs, so that small sizes reach the same code paths."""
    if tier == "whole":
        return DEFAULT
    device = sp.get_device(DEFAULT.place, f"sm_{tier}")
    return device.with_traits(replace(device.traits, sm_count=harness.FEW_SMS))


def pytest_addoption(parser):
    parser.addoption("--no-guards", action="store_true", help="give arrays no guard zones, for compute-sanitizer")


def pytest_configure(config):
    harness.guard_bytes = 4096 if HAS_GPU and not config.getoption("no_guards") else 0


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("tiers")
        tiers = [tier for tier in (marker.args if marker else TIERS) if tier <= DEFAULT.traits.arch]
        tiers += ["whole"] * HAS_GPU
        metafunc.parametrize("device", tiers, indirect=True, ids=lambda tier: tier if tier == "whole" else f"sm_{tier}")


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture
def device(request):
    """Each tier in turn, or those of @pytest.mark.tiers(...); on a GPU also the whole card as users see it."""
    return device_at(request.param)


@pytest.fixture
def gpu():
    return DEFAULT


@pytest.fixture
def emulator():
    return sp.get_device("emulator", "sm_90")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def place(torch):
    """Where torch must keep a tensor for the default device."""
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(gpu):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return module
