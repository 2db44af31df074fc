import os

import numpy as np
import pytest

from tests.harness import assert_close, random
from tests.operations import as_tensor, from_any
from tests.processes import python
from tests.reference.activations import activate


def torchrun(ranks, **environment):
    launcher = ("-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--standalone", f"--nproc-per-node={ranks}")
    result = python(
        *launcher, "--local-addr=127.0.0.1", "-m", "tools.examples.expert_parallel", env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_one_rank_computes_the_layer(torch):
    from tools.examples.expert_parallel import Weights, on_one_rank

    shapes = (5, 16), (3, 16), (3, 24, 16), (3, 16, 24)
    tokens, router, up, down = (random(shape, np.float16, seed, 0.5) for seed, shape in enumerate(shapes))
    got = on_one_rank(as_tensor(tokens), Weights(*map(as_tensor, (router, up, down))), top_k=2)
    odds = np.exp(tokens.astype(np.float64) @ router.T)
    odds[np.arange(5), odds.argmin(1)] = 0
    hidden = activate("silu", np.einsum("ewh,th->tew", up, tokens.astype(np.float64)))
    assert_close(from_any(got), np.einsum("ehw,tew,te->th", down, hidden, odds / odds.sum(1, keepdims=True)), 4e-3)


def test_two_gloo_ranks_equal_one(torch):
    printed = torchrun(2, SINGE_PTX_DEVICE="emulator")
    assert printed.startswith("2 rank(s) over gloo")
    assert float(printed.split(" is ")[1].split()[0]) < 1e-6  # the router's f32 sums go in another order


@pytest.mark.gpu
def test_nccl_on_every_gpu(torch):
    assert "over nccl" in torchrun(min(torch.cuda.device_count(), 2))
