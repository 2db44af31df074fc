from functools import partial

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.kernels.rwkv.signatures import KERNELS
from tests.harness import random, with_rank
from tests.kernels.rwkv.cases import MATRIX_MIXES, MIXES, assert_accurate, make
from tests.mutation import check_mutations
from tests.reference import rwkv as reference


def valid_arguments(name):
    if name in MIXES:
        return make(name, np.float16, [2, 1], 2, 8)
    if name == "token_shift":
        shapes = {"time_mix": (2, 1, 8), "input": (3, 8), "output": (2, 3, 8)}
        others = {"cursors": sp.cursors([2, 1]), "state": random((2, 2, 8), np.float32), "reversed": True}
    elif name == "time_first_v7":
        shapes, others = {"u": (2, 8), "r": (3, 2, 8), "n": (4, 3, 2, 8), "x": (3, 2, 8)}, {}
    else:
        shapes, others = {"p": 8, "a": (2, 3, 8), "k": (2, 3, 8)}, {}
    return {key: random(shape, np.float16, seed) for seed, (key, shape) in enumerate(shapes.items())} | others


def exact_results(name, given):
    eps = given.pop("eps", 64e-5)
    if "cursors" in given:
        cursors = given["cursors"].astype(np.int64)
        wide = cursors if cursors.ndim == 2 else np.stack([cursors & 255, cursors >> 8 & 65535, cursors >> 24 & 255], 1)
        given = given | {"cursors": wide, "state": with_rank(given["state"], 3)}
    if name in MIXES:
        rank = 3 if name in MATRIX_MIXES else 2
        given |= {key: with_rank(given[key], rank) for key in given.keys() & set("kvrwx")}
        return dict(zip(("state", "x"), getattr(reference, name)(**given), strict=True))
    if name == "token_shift":
        shape = with_rank(given.pop("output"), 3).shape
        return {"output": reference.token_shift(**({"reversed": False} | given), shape=shape)}
    if name == "control_k_v7":
        return {"k": reference.control_k_v7(**given)}
    if "norm_weight" in given:
        given["x"] = reference.layer_norm(given["x"], given.pop("norm_weight"), given.pop("norm_bias"), eps)
    gate = np.float64(given.pop("gate", 1))
    return {"x": reference.time_first_v7(**given) * gate}


def check(name, before, after):
    for key, exact in exact_results(name, before).items():
        assert_accurate(after[key], exact.reshape(after[key].shape), 1e-4 if key == "state" else None)


@pytest.mark.parametrize("name", [kernel.name for kernel in KERNELS])
def test_a_mutated_call_is_right_or_refused(emulator, name):
    check_mutations(emulator, name, partial(valid_arguments, name), partial(check, name), examples=25)
