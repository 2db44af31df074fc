"""The layers' products that are handed to the dense kernels."""

import numpy as np
import pytest

from tests.kernels.quant.layers import check


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(("result_type", "batches"), [(np.float16, (1, 2)), (np.float32, (2, 2))])
def test_many_tokens_with_nothing_to_add(device, result_type, batches):
    types = np.float16, np.float16, result_type
    assert "ptx/gemm/" in check(device, "matmul_mat_fp16", 520, 24, 40, types, batches)
