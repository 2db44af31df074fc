"""What only a GPU shows: real sizes, offsets past 32 bits, and kernels that overlap."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import singe_ptx as sp
from tests.harness import poisoned
from tests.kernels.attention.cases import assert_right, check, dense, packed, paged, with_results

pytestmark = pytest.mark.gpu


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("seed", range(24))
def test_random_batches(device, seed):
    rng = np.random.default_rng(seed)
    count, size = int(rng.choice([1, 3, 9, 40])), int(rng.choice([64, 128]))
    heads = [(4, 4), (8, 2), (7, 1), (6, 2)][rng.integers(4)]
    queries = [1 if seed % 2 or rng.random() < 0.6 else int(rng.choice([0, 3, 40, 300])) for _ in range(count)]
    keys = [tokens + int(2500 * rng.random() ** 3) for tokens in queries]
    options = {"causal": bool(rng.random() < 0.8), "window": int(rng.choice([0, 0, 100, 700]))}
    if seed % 3:
        cache, page = float8_e4m3fn if seed % 8 < 2 else None, int(rng.choice([16, 16, 64, 7]))
        call = paged(queries, keys, heads, size, page=page, cache=cache, room=int(rng.choice([0, 2**16])))
    else:
        call = packed(queries, keys, heads, size) if seed % 4 else dense(count, queries[0] + seed, keys, heads, size)
    check(device, call, **options)


@pytest.mark.parametrize(("size", "dtype"), [(64, np.float16), (128, bfloat16), (256, np.float16)])
def test_a_long_prompt(gpu, size, dtype):
    check(gpu, dense(1, 1100, 4200, (2, 1), size, dtype=dtype), causal=True)


@pytest.mark.tiers(75, 80, 90)
@pytest.mark.parametrize("queries", [1, 9])
def test_the_last_page_of_a_cache_of_2_to_the_31_elements(device, queries):
    call = with_results(paged([queries], [13], (16, 8), 128))
    try:
        cache = sp.empty((131_073, 2, 16, 8, 128), bfloat16, device)
    except sp.DeviceError:
        pytest.skip("needs 9 GB of GPU memory")
    placed = {name: sp.to_device(array, device) for name, array in call.items()}
    for half, name in enumerate(("k_cache", "v_cache")):
        placed[name] = cache[:, half]
        placed[name][-1].copy_from(call[name][call["block_table"][0, 0]])
    placed["block_table"].copy_from(np.int32([[131_072, -1]]))
    sp.Launcher("paged_attention", device).run(**placed)
    assert_right(call, placed["output"].numpy(), placed["lse"].numpy())


@pytest.mark.parametrize(
    "batches",
    [
        [([1, 1, 1], [900, 5, 300]), ([1, 1, 1], [901, 6, 301]), ([0, 2, 0], [0, 2000, 0]), ([1, 1, 1], [1, 1, 2000])],
        [([200, 1, 1], [900, 5, 300]), ([1, 1, 1], [901, 2000, 3]), ([0, 70, 132], [0, 70, 1500])],
    ],
    ids=["decoding", "mixed"],
)
def test_a_graph_replays_with_what_the_kernel_before_wrote(gpu, batches):
    """The index arrays are the end of a long copy, so attention has started while they still hold the last replay's."""
    tokens, pages = sum(batches[0][0]), 129
    source, indices = (sp.zeros(2**24, np.int32, gpu) for _ in range(2))
    table, starts, lengths = indices[-1024:][: 3 * pages].reshape(3, pages), indices[-8:-4], indices[-4:-1]
    q, output = (sp.empty((tokens, 8, 128), bfloat16, gpu) for _ in range(2))
    k, v = (sp.empty((3 * pages, 16, 2, 128), bfloat16, gpu) for _ in range(2))
    copy = sp.Launcher("copy_tensor", gpu).bind(source, indices)
    graph = sp.Graph([copy, sp.Launcher("paged_attention", gpu).bind(q, k, v, table, starts, lengths, output)])
    for number, (queries, keys) in enumerate([batches[0], *batches]):
        call = paged(queries, keys, (8, 2), 128, spare=tokens - sum(queries), room=2048)
        if number == 1:  # only the table changes
            call["block_table"][0, :9] = call["block_table"][2, :9]
        words = np.zeros(1024, np.int32)
        words[: 3 * pages], words[-8:-4], words[-4:-1] = call["block_table"].ravel(), call["query_starts"], keys
        source[-1024:].copy_from(words)
        q.copy_from(call["q"])
        output.copy_from(poisoned(output.shape, bfloat16))
        for cache, name in (k, "k_cache"), (v, "v_cache"):
            cache[: len(call[name])].copy_from(call[name])
        graph.run()
        assert_right(call, output.numpy(), None)
