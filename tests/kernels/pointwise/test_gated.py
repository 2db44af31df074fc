import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.harness import assert_within, laid_out, poisoned, random, run
from tests.reference.pointwise import gated, tensor_bound


@pytest.mark.parametrize(
    ("act", "dtype", "result", "columns"),
    [("silu", bfloat16, bfloat16, 328), ("gelu_tanh", np.float16, np.float32, 33), ("gelu", np.float32, np.float16, 6)],
)
def test_gated_activation(device, act, dtype, result, columns):
    x = laid_out(random((5, 2 * columns), dtype, scale=3), pad=8)
    output = laid_out(poisoned((5, columns), result), pad=16)
    run(device, "gated_activation", x, output, act=act)
    exact = gated(x, act)
    assert_within(output, exact, tensor_bound(exact, output.dtype))
