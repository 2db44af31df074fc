"""The products of a layer whose experts are f8e4m3, which quantise their rows first."""

import numpy as np
import pytest

from singe_ptx.dtypes import ANY
from singe_ptx.kernels import registry
from singe_ptx.kernels.fp8.problem import Scaled
from singe_ptx.kernels.moe import steps, tiling
from singe_ptx.kernels.moe.plan import add_quantizing
from singe_ptx.kernels.moe.problem import Gating, Ragged, RoutedProduct, Routing
from singe_ptx.kernels.plan import Plan, Pointer
from singe_ptx.kernels.signature import Array, Kernel
from singe_ptx.kernels.stored import Stored
from tests.harness import assert_close, poisoned, random, run
from tests.kernels.moe.cases import FP8, indices, scales
from tests.reference import layers
from tests.reference.moe import dequantized, quantized

NAMES = "out", "x", "codes", "scales", "bias", "order", "row_indptr"
ROWS, REDUCTION = 90, 144


def check(device, monkeypatch, columns, block, gated):
    """Gated rows are gathered, as in a layer's first product, and others are scattered."""

    def plan(arrays, traits):
        out, x, codes, weight_scales, bias, *_ = arrays
        routing = Routing(Pointer("order"), ROWS, int(gated), not gated)
        product = RoutedProduct(Ragged(2, ROWS, ROWS), columns, REDUCTION, out, x, codes, routing)
        product = product._replace(gating=Gating("silu", bias) if gated else None)
        return add_quantizing(Plan(), product, Scaled(codes, weight_scales, *block), traits)

    parameters = tuple(Array(name, ANY, "out" if name == "out" else "in") for name in NAMES)
    kernel = Kernel("routed", "", parameters, lambda call: [Stored(n, call.array(n)) for n in NAMES], plan, list)
    monkeypatch.setitem(registry.kernels(), "routed", kernel)
    x, codes = random((ROWS, REDUCTION), np.float16, 1), random((2, columns << gated, REDUCTION), FP8, 2)
    weight_scales = scales((2, -(-codes.shape[1] // block[0]), -(-REDUCTION // block[1])), 3) / 32
    out, bias = poisoned((ROWS, columns), np.float16), random((2, columns << gated), np.float16, 4)
    order = indices(np.random.default_rng(5).permutation(ROWS))
    explained = run(device, "routed", out, x, codes, weight_scales, bias, order, indices([0, 70, ROWS]))
    rows, weights = dequantized(*quantized(x, 128), 1, 128), dequantized(codes, weight_scales, *block)
    for expert, part in enumerate((slice(70), slice(70, ROWS))):
        if gated:
            assert_close(
                out[part], layers.linear(rows[order[part]], weights[expert], bias[expert], "silu", True), 12e-3
            )
        else:
            assert_close(out[order[part]], rows[part] @ weights[expert].T, 4e-3)
    return explained


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "columns", "block", "gated"),
    [
        (tiling._SCALED_NARROW, 128, (128, 128), True),
        (tiling._SCALED_WIDE, 128, (128, 128), True),
        (tiling._SCALED_WIDE_PAIRED, 136, (1, REDUCTION), True),
        (tiling._SCALED_SLIM, 40, (1, REDUCTION), True),
        (tiling._SCALED_NARROW, 136, (1, REDUCTION), False),
    ],
)
def test_on_wgmma(device, monkeypatch, shape, columns, block, gated):
    monkeypatch.setattr(steps, "choose_tiling", lambda *_: shape)
    assert "scaled_wgmma" in check(device, monkeypatch, columns, block, gated)


@pytest.mark.tiers(89)
@pytest.mark.parametrize(("block", "gated"), [((128, 128), True), ((1, REDUCTION), False)])
def test_on_mma(device, monkeypatch, block, gated):
    check(device, monkeypatch, 72, block, gated)
