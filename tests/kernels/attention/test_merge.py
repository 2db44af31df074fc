import numpy as np
import pytest
from ml_dtypes import bfloat16

from singe_ptx import ops
from tests.harness import assert_close, assert_within, laid_out, poisoned, random, run
from tests.kernels.attention.cases import TOLERANCE, assert_right, dense
from tests.reference import attention as reference


@pytest.mark.parametrize(
    ("source", "target", "offset"), [(np.float16, np.float32, 0), (bfloat16, np.float16, 1), (np.float32, bfloat16, 0)]
)
@pytest.mark.parametrize("parts", [0, 3])
def test_parts_without_keys_add_nothing(device, source, target, offset, parts):
    outputs, lses = random((parts, 5, 7, 72), source), random((parts, 5, 7), np.float32, scale=3)
    lses[:, 1] += 10_000
    lses[:1, 2] = lses[:, 3] = -np.inf
    outputs[np.isinf(lses)] = np.nan
    output, lse = laid_out(poisoned((5, 7, 72), target), 8, offset), poisoned((5, 7), np.float32)
    run(device, "merge_attention", outputs, lses, output, lse=lse)
    exact, exact_lse = reference.merge(outputs, lses)
    assert_close(output, exact, TOLERANCE[output.dtype.name])
    assert_within(lse, exact_lse, 2e-3 + 1e-5 * np.abs(exact_lse))


def test_attention_over_two_halves_of_the_keys():
    q, k, v = (call := dense(1, 3, 20, dtype=np.float16)).values()
    halves = [ops.attention(q, k[:, half], v[:, half], return_lse=True) for half in (slice(8), slice(8, None))]
    output, lse = ops.merge_attention(*map(np.concatenate, zip(*halves, strict=True)), return_lse=True)
    assert_right(call, output[None], lse[None])
