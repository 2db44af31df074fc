"""The emulator beside a Hopper GPU, bit for bit."""

import re

import numpy as np
import pytest

from tests.devices.emulator import probes
from tests.devices.emulator.instruction_groups import APPROXIMATE, GROUPS
from tests.harness import assert_within


def comparable(snippet, results):
    """PTX leaves the bits of a double's NaN open, so all of them count as one."""
    if re.match(r"(?!cvt)[\w.]+\.f64 %o64|cvt[.a-z]*\.f64\.", snippet):
        return np.where(np.isnan(results.view(np.float64)), 0, results)
    return results


@pytest.fixture
def hopper(gpu):
    if not gpu.traits.has_wgmma:
        pytest.skip("the probes are written for sm_90a")
    return gpu


@pytest.mark.parametrize("group", GROUPS)
def test_results_match_the_gpu(hopper, emulator, group):
    snippets, tile_type = GROUPS[group]
    results = zip(snippets, *(probes.run(device, snippets, tile_type) for device in (hopper, emulator)), strict=True)
    assert not [
        snippet
        for snippet, real, emulated in results
        if (comparable(snippet, real) != comparable(snippet, emulated)).any()
    ]


def test_approximate_instructions_are_within_their_documented_error(hopper, emulator):
    snippets = [f"{name} %o32, {', '.join(('%f32a', '%f32b')[:count])};" for name, count, *_ in APPROXIMATE]
    real, emulated = (probes.run(device, snippets).astype(np.uint32).view(np.float32) for device in (hopper, emulator))
    a, b = (probes.inputs()[name][1].astype(np.uint32).view(np.float32) for name in ("f32a", "f32b"))
    for row, (_, _, covers, relative, absolute) in enumerate(APPROXIMATE):
        exact = emulated[row][covers(a, b)].astype(np.float64)
        assert_within(real[row][covers(a, b)], exact, relative * np.abs(np.nan_to_num(exact)) + absolute)
