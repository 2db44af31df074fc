import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.harness import random

X, WEIGHT = random((80, 72), np.float16), random((40, 72), np.float16)


def test_launchers_and_functions_are_compiled_but_run_only_twice():
    counts, linear = [], sp.Launcher("linear")

    def layer(count):
        counts.append(count)
        linear.run(ops.scale(X[:count], 2.0), WEIGHT, np.empty((count, 40), np.float16), act="sigmoid")

    sp.warm_up(layer, range(81))
    assert counts == [2, 3]
    before = sp.get_device().cache_info().misses
    for count in (1, 5, 17, 64, 80):
        layer(count)
    assert sp.get_device().cache_info().misses == before


def test_a_range_too_short_to_extend_is_simply_run():
    counts = []
    sp.warm_up(counts.append, range(1, 3))
    assert counts == [1, 2]


@pytest.mark.parametrize(
    ("layer", "tokens", "complaint"),
    [
        (None, range(9), "layer: expected a function"),
        (print, [1, 2], "tokens: expected a rising range"),
        (print, range(9, 0, -1), "tokens: expected a rising range"),
        (print, range(10**30), "tokens: expected a rising range from 0 to 1048576"),
        (lambda count: (ops.neg if count % 2 else ops.relu)(X), range(9), "layer: expected the same calls"),
    ],
)
def test_misuse(layer, tokens, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        sp.warm_up(layer, tokens)
