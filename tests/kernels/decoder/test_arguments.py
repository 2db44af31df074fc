import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_close, assert_same_bits, poisoned, random, with_rank
from tests.mutation import check_mutations
from tests.reference import decoder as reference
from tests.reference.precision import TOLERANCE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a negative eps gives NaN
f16, f32, i32 = np.float16, np.float32, np.int32


def write_cache():
    new = {name: random((3, 2, 8), f16, seed) for seed, name in enumerate("kv")}
    return new | {f"{name}_cache": random((2, 2, 2, 8), f16, 2) for name in "kv"} | {"slots": i32([2, 0, -1])}


def rope():
    arrays = {"q": random((3, 4, 8), f16, 3), "positions": i32([1, 4, 0]), "cos_sin": random((4, 8), f32)}
    return write_cache() | arrays | {"q_norm": random(8, f32)}


def moe_route():
    results = {"weights": poisoned((3, 2), f32), "ids": poisoned((3, 2), i32)}
    return results | {"logits": random((3, 12), f32), "bias": random(12, f32), "groups": 3, "top_groups": 2}


def sample():
    arrays = {"logits": random((3, 12), f32), "uniform": f32([0.1, 0.6, 0.9]), "tokens": poisoned(3, i32)}
    return arrays | {"top_k": i32([0, 3, 5]), "top_p": f32([0.9, 1, 0.5])}


def random_uniform():
    return {"state": np.uint32([1, 2, 3, 4]), "output": poisoned(6, f32)}


def check_write_cache(before, after):
    for name in "kv":
        new, cache = with_rank(after[name]), with_rank(before[f"{name}_cache"], 4)
        expected = reference.cached(new, cache, with_rank(before["slots"], 1), before.get(f"{name}_scale", 1))
        assert_same_bits(with_rank(after[f"{name}_cache"], 4), expected)


def check_rope(before, after):
    shared = with_rank(before["positions"], 1), with_rank(before["cos_sin"], 2), before.get("interleaved", False)
    for name in "qk":
        exact = reference.rope(with_rank(before[name]), *shared, before.get(f"{name}_norm"), before.get("eps", 1e-6))
        assert_close(with_rank(after[name]), exact, TOLERANCE[after[name].dtype.name])
    check_write_cache(before, after)


def check_moe_route(before, after):
    logits, weights, ids = (with_rank(after[name], 2) for name in ("logits", "weights", "ids"))
    options = {name: value for name, value in before.items() if name not in ("logits", "weights", "ids")}
    exact, chosen = reference.moe_route(logits, ids.shape[1], **options)
    assert ids.tolist() == chosen.tolist()
    assert_close(weights, exact, 2e-5)


def check_sample(before, after):
    before.pop("tokens")
    assert after["tokens"].tolist() == reference.sample(**before).tolist()


def check_random_uniform(before, after):
    numbers, state = reference.random_uniform(before["state"], before["output"].size)
    assert (after["output"].ravel().tolist(), after["state"].tolist()) == (numbers.tolist(), state.tolist())


CHECKS = {
    write_cache: check_write_cache,
    rope: check_rope,
    moe_route: check_moe_route,
    sample: check_sample,
    random_uniform: check_random_uniform,
}


@pytest.mark.parametrize("call", CHECKS, ids=lambda call: call.__name__)
def test_a_changed_call_is_refused_or_right(emulator, call):
    check_mutations(emulator, call.__name__, call, CHECKS[call], 40)


def ones(*shape, dtype=f16):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("call", "changes", "blamed"),
    [
        (rope, {"cos_sin": ones(4, 5)}, "cos_sin"),
        (rope, {"cos_sin": ones(4, 10)}, "cos_sin"),
        (rope, {"k": ones(3, 2, 4)}, "k"),
        (rope, {"q": ones(3, 1, 2050)}, "q"),
        (rope, {"positions": i32([0, 1])}, "positions"),
        (rope, {"k_norm": ones(4)}, "k_norm"),
        (rope, {"slots": None}, "slots"),
        (rope, dict.fromkeys("qk", ones(3, 2, 8)), "q"),
        (write_cache, {"v_cache": ones(2, 2, 2, 8, dtype=f32)}, "v_cache"),
        (write_cache, {"v_cache": ones(4, 1, 2, 8)}, "v_cache"),
        (write_cache, {"k_cache": ones(2, 2, 1, 8)}, "k_cache"),
        (write_cache, dict.fromkeys(("k_cache", "v_cache"), ones(2, 2, 2, 8)), "k_cache"),
        (moe_route, {"groups": 5}, "groups"),
        (moe_route, {"groups": 0}, "groups"),
        (moe_route, {"top_groups": 4}, "top_groups"),
        (moe_route, {"groups": 12, "top_groups": 1}, "weights"),
        (moe_route, {"logits": ones(3, 2049)}, "logits"),
        (moe_route, {"scoring": "tanh"}, "scoring"),
        (sample, {"logits": ones(3, 0)}, "logits"),
        (sample, {"top_k": 2.5}, "top_k"),
        (sample, {"top_p": ones(2, dtype=f32)}, "top_p"),
        (sample, {"temperature": ones(3)}, "temperature"),
        (random_uniform, {"state": np.uint32([1, 2])}, "state"),
    ],
)
def test_a_bad_call_names_its_parameter(emulator, call, changes, blamed):
    with pytest.raises(sp.ArgumentError, match=f"{call.__name__}: {blamed}: expected"):
        sp.Launcher(call.__name__, emulator).run(**call() | changes)


@pytest.mark.parametrize("call", CHECKS, ids=lambda call: call.__name__)
def test_no_tokens_launch_nothing(emulator, call):
    is_per_token = {name: np.shape(value)[:1] in ((3,), (6,)) for name, value in call().items()}
    arguments = {name: value[:0] if is_per_token[name] else value for name, value in call().items()}
    placed = {name: sp.to_device(each, emulator) if np.ndim(each) else each for name, each in arguments.items()}
    assert ".ptx" not in sp.Launcher(call.__name__, emulator).bind(**placed).explain()
