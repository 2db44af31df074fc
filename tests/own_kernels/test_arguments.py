"""What the launch of a user's PTX takes, and gives."""

import struct

import numpy as np
import pytest

import singe_ptx as sp
from tests import snippets


def launcher(body, parameters="", device=None, **options):
    return snippets.launcher(device, body, parameters=".param .u64 data" + parameters, **{"target": "sm_75"} | options)


def test_none_is_a_null_pointer_and_bytes_fill_a_scalar():
    body = "ld.param.u64 %w0, [other]; ld.param.b64 %w1, [real]; st.global.v2.u64 [%data], {%w0, %w1};"
    kernel, data = launcher(body, ", .param .u64 other, .param .f64 real"), sp.to_device(np.ones(2))
    for _ in range(3):
        kernel.run(data, None, struct.pack("d", 2.5), grid=1, block=1)
    assert data.numpy().tolist() == [0, 2.5]
    for real, reason in (None, "expected a value"), (bytes(4), "expected 8 bytes"):
        with pytest.raises(sp.ArgumentError, match=f"real: {reason}"):
            kernel.run(data, other=None, real=real, grid=1, block=1)


def test_a_host_view_keeps_its_strides_and_only_its_elements_return():
    kernel, data = launcher("mad.wide.u32 %data, %thread, 4, %data; st.global.u32 [%data], 1;"), np.zeros(6, np.int32)
    kernel.run(data[1::2], grid=1, block=5)
    assert data.tolist() == [0, 1] * 3
    with pytest.raises(sp.ArgumentError, match="not negative"):
        kernel.run(data[::-1], grid=1, block=1)


def test_block_defaults_to_reqntid_only():
    text = snippets.module("red.global.add.u32 [%data], 1;", target="sm_75")
    count = np.zeros(1, np.int32)
    sp.Launcher.from_ptx(text.replace("data)", "data) .reqntid 8, 3")).run(count, grid=1, dependent=True)
    assert count[0] == 24
    with pytest.raises(sp.ArgumentError, match="block: expected a value"):
        sp.Launcher.from_ptx(text).run(count, grid=1)


def test_a_parameter_keeps_a_name_that_a_flag_has():
    data = np.zeros(1, np.int32)
    kernel = launcher("ld.param.u32 %r0, [dependent]; st.global.u32 [%data], %r0;", ", .param .u32 dependent")
    kernel.run(data, dependent=7, grid=1, block=1, dependent_=True)
    assert data[0] == 7


def test_blocks_of_a_cooperative_launch_may_wait_for_each_other():
    body = """red.release.gpu.global.add.u32 [%data], 1;
        WAIT: ld.acquire.gpu.global.u32 %r0, [%data]; setp.lt.u32 %p0, %r0, 4096; @%p0 bra WAIT;"""
    kernel, count = launcher(body), np.zeros(1, np.int32)
    kernel.run(count, grid=4, block=1024, cooperative=True)
    with pytest.raises(sp.ArgumentError, match=r"grid: expected at most \d+ blocks.*resident"):
        kernel.run(count, grid=100_000, block=1024, cooperative=True)
    assert count[0] == 4096


def test_module_variables():
    before = ".visible .const .u32 step = 3; .visible .global .u32 totals[2] = {10, 20};"
    kernel = launcher("ld.const.u32 %r0, [step]; red.global.add.u32 [totals + 4], %r0;", before=before)
    kernel.run(None, grid=1, block=1)
    kernel.variable("step", np.uint32).copy_from(np.uint32([100]))
    kernel.run(None, grid=1, block=1)
    assert kernel.variable("totals", "uint32").numpy().tolist() == [10, 123]
    for name, dtype, reason in ("total", "uint32", r"\(step, totals\)"), ("step", "float64", "divides 4 bytes"):
        with pytest.raises(sp.ArgumentError, match=reason):
            kernel.variable(name, dtype)
    with pytest.raises(sp.ArgumentError, match="your own PTX"):
        sp.Launcher("fill").variable("step", "uint32")


def test_resources():
    body = """.shared .b32 tile[256]; .local .b32 own[64];
        st.volatile.shared.b32 tile[%thread], 1; st.local.b32 own[%thread], 1;
        ld.global.u32 %r1, [%data]; ld.local.b32 %r0, own[%r1]; st.global.b32 [%data], %r0;"""
    launch = launcher(body).bind(sp.zeros(1, "int32"), grid=1, block=64, shared_bytes=40_000)
    (used,) = launch.resources()
    assert (used.local_bytes, used.shared_bytes) == (256, 41_024)
    if sp.get_device().place != "emulator":
        assert 0 < used.registers < 64 and 1 <= used.blocks_per_sm <= 5
        assert f"{used.registers} registers" in launch.explain()


COPY = """.shared .align 1024 .b8 tile[1024]; .shared .align 8 .b64 gate;
    ld.param.u64 %w0, [data]; mbarrier.init.shared.b64 [gate], 1; fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [gate], 1024; cvta.param.u64 %w1, source;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%w1, {16, 3}], [gate];
    WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [gate], 0; @!%p0 bra WAIT;"""
ADD = """cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [%data, {0, 0}], [tile];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
MAP = ", .param .align 64 .b8 {}[128]".format


@pytest.mark.tiers(90)
@pytest.mark.parametrize("made_on", ["host", "device"])
def test_tensor_maps_load_a_box_and_add_it(device, made_on):
    values = np.arange(400, dtype=np.float32).reshape(10, 40)
    source, sums = sp.to_device(values, device)[:, :36], sp.to_device(np.full((8, 32), 0.5, np.float32), device)
    fields = ["rank.b32 1", "elemtype.b32 7", "swizzle_mode.b32 3", "interleave_layout.b32 0", "fill_mode.b32 0"]
    fields += [f"{name}.b32 {i}, {side}" for name in ("box_dim", "global_dim") for i, side in enumerate((32, 8))]
    fields += [
        "element_stride.b32 0, 1",
        "element_stride.b32 1, 1",
        "global_stride.b64 0, 128",
        "global_address.b64 %w2",
    ]
    replaces = (f"tensormap.replace.tile.shared::cta.b1024.{each.replace(' ', ' [map], ', 1)};" for each in fields)
    making = f""".shared .align 128 .b8 map[128]; ld.param.u64 %w2, [sums];
        mov.u32 %r0, map; mad.lo.u32 %r0, %thread, 4, %r0; st.shared.u32 [%r0], 0; bar.warp.sync -1;
        @%p1 bra MADE; {"".join(replaces)}
        MADE: bar.warp.sync -1;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%data], [map], 128;
        fence.proxy.tensormap::generic.acquire.gpu [%data], 128;"""
    opening = making if made_on == "device" else "cvta.param.u64 %data, target;"
    body = f"setp.ne.u32 %p1, %thread, 0; {opening} @%p1 ret; {COPY} {ADD}"
    kernel = launcher(body, MAP("source") + MAP("target") + ", .param .u64 sums", device, target="sm_90a")
    maps = (sp.TensorMap(each, (8, 32), swizzle=128) for each in (source, sums))
    kernel.run(sp.zeros(128, "uint8", device), *maps, sums, grid=1, block=32)
    assert (sums.numpy() == 0.5 + np.pad(values[3:, 16:36], ((0, 1), (0, 12)))).all()


@pytest.mark.parametrize(
    ("view", "box", "swizzle", "reason"),
    [
        (lambda x: x.numpy(), (8, 8), 0, "array: expected a device array"),
        (lambda x: x.T, (8, 8), 0, "a contiguous last axis"),
        (lambda x: x[:, 1:], (8, 8), 0, "aligned to 16 bytes"),
        (lambda x: x.reshape(-1, 2), (8, 8), 0, "strides that are multiples of 16"),
        (lambda x: x[:0], (8, 8), 0, "lengths of 1"),
        (lambda x: x[0, 0], (), 0, "1 to 5 axes"),
        (lambda x: x, 8, 0, "a side for each of 2 axes"),
        (lambda x: x, (257, 8), 0, "sides of 1 to 256"),
        (lambda x: x, (8, 2), 0, "a multiple of 16 bytes"),
        (lambda x: x, (8, 64), 128, "as long as the swizzle"),
        (lambda x: x, (8, 4), 16, "swizzle: expected 0, 32, 64 or 128"),
        (lambda x: x, (256, 256), 0, "fits shared memory"),
    ],
)
def test_what_tma_cannot_do_is_refused(view, box, swizzle, reason):
    with pytest.raises(sp.ArgumentError, match=f"TensorMap: .*{reason}"):
        sp.TensorMap(view(sp.empty((16, 64), "float32")), box, swizzle)


def test_a_tensor_map_needs_its_kind_of_parameter():
    with pytest.raises(sp.ArgumentError, match=r"data: .*\.align 64"):
        launcher("").run(sp.TensorMap(sp.empty(64, "float32"), 8), grid=1, block=1)
