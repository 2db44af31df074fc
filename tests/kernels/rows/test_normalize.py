import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16, finfo

from tests.harness import FEW_SMS, assert_same_bits, assert_within, laid_out, poisoned, random, run
from tests.reference import rows as reference
from tests.reference.pointwise import ulp, wide
from tests.reference.precision import DTYPES, NAMES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the references meet NaN and infinities

DENSE = ["softmax", "layernorm", "rmsnorm"]
IN_PLACE = ["softmax", "layer_norm", "group_norm", "recenter", "rms_norm", "l2_norm"]
EPS = 1e-5

# (rows, columns, the scope on sm_90). Older tiers take two passes where it has a cluster.
SIZES = [
    (37, 1, "warp"),
    (37, 64, "warp"),  # several rows to a warp, and a last block that is not full
    (19, 197, "warp"),  # each row starts at another offset from a boundary
    (140, 504, "warp"),  # enough rows for 32 values to a thread
    (2, 3584, "block"),
    (9, 4099, "block"),
    (2, 40000, "cluster"),
    (2, 50257, "cluster"),
]


def rms(exact):
    return np.sqrt(reference.mean(exact**2))


def check_dense(device, operation, x, offset=0, out_offset=None):
    """Within the bounds of the typed kernels. Returns the result and the plan."""
    out = laid_out(poisoned(x.shape, x.dtype).reshape(-1), 0, offset if out_offset is None else out_offset).reshape(
        x.shape
    )
    weight, bias = (laid_out(random(x.shape[-1], x.dtype, seed), 0, offset) for seed in (1, 2))
    affine = {"softmax": (), "layernorm": (weight, bias), "rmsnorm": (weight,)}[operation]
    plan = run(device, f"{operation}_{NAMES[x.dtype]}", laid_out(x, 0, offset), *affine, out)
    if operation == "softmax":
        exact, slack = reference.softmax(x), 2.0**-126
    elif operation == "rmsnorm":
        exact, slack = reference.rms_norm(x, EPS, weight), 0
    else:
        exact = reference.layer_norm(x, EPS, weight, bias)
        offset_term = reference.mean(x) * reference.inverse_rms(reference.recenter(x), EPS) * wide(weight)
        slack = 2e-5 * rms(exact) + 2.0**-20 * np.abs(offset_term)
    assert_within(out, exact, ulp(exact, x.dtype) + 2e-5 * np.abs(exact) + slack)
    return out, plan


def check_in_place(device, name, x, weight_type=np.float32, pad=0):
    """Within the bound for f32 results, whatever the type, and one ulp."""
    shape = x.shape[-2:] if name == "group_norm" else x.shape[-1:]
    affine = [laid_out(random(shape, weight_type, seed), pad * seed) for seed in (1, 2)]
    affine = affine if name in ("layer_norm", "group_norm", "rms_norm") else []
    eps = [EPS] if name.endswith("norm") else []
    exact = getattr(reference, name.replace("group", "layer"))(x, *eps, *affine)
    plan = run(device, name, *affine, x, *eps)
    assert_within(x, exact, ulp(exact, x.dtype) + 2e-5 * (np.abs(exact) + np.nan_to_num(rms(exact))))
    return plan


@pytest.mark.parametrize("operation", DENSE)
@pytest.mark.parametrize("size", range(len(SIZES)))
def test_every_way_to_share_a_row(device, operation, size):
    rows, columns, scope = SIZES[size]
    dtype = list(DTYPES.values())[(size + DENSE.index(operation) + device.traits.tier // 7) % 3]
    _, plan = check_dense(device, operation, random((rows, columns), dtype, scale=3))
    if device.traits.sm_count <= FEW_SMS:
        assert f"SCOPE={'finish' if scope == 'cluster' and device.traits.tier < 90 else scope}" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", IN_PLACE)
@pytest.mark.parametrize("size", range(len(SIZES)))
def test_in_place(device, name, size):
    rows, columns, _ = SIZES[size]
    dtype, weight_type = (list(DTYPES.values())[(size + IN_PLACE.index(name)) // step % 3] for step in (1, 3))
    check_in_place(device, name, laid_out(random((2, -(-rows // 2), columns), dtype) + dtype(1)), weight_type)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("operation", DENSE)
def test_rows_with_more_pieces_than_a_warp_can_merge(device, operation):
    x = random((2, 270_001), np.float32) + np.linspace(0, 9, 270_001, dtype=np.float32)
    assert "merge.ptx" in check_dense(device, operation, x)[1]


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", ["recenter", "l2_norm"])
def test_such_a_row_in_place(device, name):
    assert "merge.ptx" in check_in_place(device, name, laid_out(random(270_000, np.float32) + np.float32(1)))


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("dtype", "columns"), [(np.float16, 131072), (bfloat16, 100277)])
def test_softmax_over_a_large_vocabulary(device, dtype, columns):
    _, plan = check_dense(device, "softmax", random((2, columns), dtype, scale=3))
    assert "VALUES=64" in plan or device.traits.sm_count > FEW_SMS or device.traits.arch != 90


@pytest.mark.tiers(90)
def test_blocks_that_prefetch_for_later_ones(device):
    check_dense(device, "softmax", random((900, 1001), np.float32), offset=1)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_a_cluster_whose_threads_have_more_guards_than_predicate_registers(device, name):
    assert "SCOPE=cluster" in check_in_place(device, name, laid_out(random((4, 70000), np.float32)))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("operation", DENSE)
@pytest.mark.parametrize(
    ("columns", "offset", "out_offset"), [(3, 1, 1), (77, 1, 1), (129, 1, 1), (300, 0, 1), (1024, 1, 0), (4099, 3, 3)]
)
def test_views_that_start_inside_their_buffers(device, operation, columns, offset, out_offset):
    check_dense(device, operation, random((3, columns), bfloat16), offset, out_offset)


@pytest.mark.tiers(90)
@settings(max_examples=30)
@given(
    name=st.sampled_from(IN_PLACE),
    dtypes=st.tuples(*[st.sampled_from(list(DTYPES.values()))] * 2),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 5), st.sampled_from([1, 7, 8, 63, 64, 65, 136, 263, 1000])),
    pad=st.sampled_from([0, 3, 8]),
    offset=st.sampled_from([0, 0, 1]),
    order=st.sampled_from(["plain", "sliced", "transposed"]),
)
def test_strided_views(device, name, dtypes, shape, pad, offset, order):
    batches, tokens, columns = shape
    stored = {"plain": shape, "sliced": (batches, tokens + 1, columns), "transposed": (tokens, batches, columns)}
    x = laid_out(random(stored[order], dtypes[0]), pad, offset)
    check_in_place(device, name, x.transpose(1, 0, 2) if order == "transposed" else x[:, :tokens], dtypes[1], pad)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", IN_PLACE)
@pytest.mark.parametrize("shape", [(24,), (3, 24), (3, 1, 24)])
def test_leading_axes_may_be_left_off(device, name, shape):
    check_in_place(device, name, random(shape, np.float32))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize("columns", [4, 1001, 33000])
def test_softmax_of_extreme_rows(device, dtype, columns):
    x = random((7, columns), dtype)
    x[0, :-2], x[0, -2:] = -np.inf, 0
    x[1] = -np.inf
    x[2, 1], x[3, -1] = np.inf, np.nan
    x[4] = finfo(dtype).min
    x[5, 0], x[5, -1] = finfo(dtype).min, finfo(dtype).max
    x[6] *= dtype(40)
    out, _ = check_dense(device, "softmax", x)
    assert (out[0, :-2] == 0).all()
    assert (out[0, -2:] == 0.5).all()
    assert np.isnan(wide(out[1:4])).all()


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("operation", ["layernorm", "rmsnorm"])
@pytest.mark.parametrize("columns", [64, 1001, 33000])
def test_norms_of_extreme_rows(device, operation, columns):
    x = random((6, columns), np.float16)
    x[0], x[1] = 0, 777
    x[2, 5], x[3, -1] = np.inf, np.nan
    x[4, ::2], x[4, 1::2] = 8000, -8000  # the squares do not fit f16
    x[5, 0] = 60000
    check_dense(device, operation, x)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("name", ["layer_norm", "recenter"])
@pytest.mark.parametrize("columns", [63, 3000, 33000])
def test_a_large_mean_costs_no_accuracy(device, name, columns):
    check_in_place(device, name, random((2, columns), np.float32) + np.float32(1000))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("columns", [63, 3000, 33000])
def test_a_constant_row_gives_the_bias(device, columns):
    x = np.full((3, columns), [[0], [1000.1], [-0.3]], np.float32)
    weight, bias = random(columns, np.float32, 1), random(columns, np.float32, 2)
    run(device, "layer_norm", weight, bias, x, EPS)
    assert_within(x, np.broadcast_to(bias, x.shape), 1e-6)


@pytest.mark.tiers(90)
def test_a_zero_row_gives_zeros_from_l2_norm_and_eps_is_under_the_root(device):
    x = np.array([[0, 0], [3, 4]], np.float32)
    run(device, "l2_norm", x, 75)
    assert_within(x, [[0, 0], [0.3, 0.4]], 1e-7)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("columns", [200, 33000])
def test_out_may_be_the_input_and_gets_the_same_bits(device, columns):
    x = random((2, columns), np.float16)
    apart, _ = check_dense(device, "softmax", x)
    x = laid_out(x)
    run(device, "softmax_f16", x, x)
    assert_same_bits(x, apart)


@pytest.mark.tiers(90)
def test_with_sizes_given_the_excess_of_a_buffer_is_untouched(device):
    x, weight, out = random(100, np.float32), random(20, np.float32, 1), np.full(90, 7, np.float32)
    run(device, "rmsnorm_f32", x, weight, out, 5, 12, 0.5)
    assert_within(out[:60], reference.rms_norm(x[:60].reshape(5, 12), 0.5, weight[:12]).ravel(), 1e-6)
    assert (out[60:] == 7).all()


@pytest.mark.parametrize("shape", [(0, 8), (8, 0)])
def test_nothing_to_write_launches_nothing(emulator, shape):
    x = np.empty(shape, np.float32)
    assert ".ptx" not in run(emulator, "softmax_f32", x, x.copy()) + run(emulator, "l2_norm", x, EPS)
