"""Each check, tripped by a faulty kernel and passed by its mended twin. The faulty line is marked HERE."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.devices.protocol import TensorShape
from tests import snippets

TILE = ".shared .align 1024 .b8 tile[4096]; .shared .align 8 .b64 gate;\n"
SLOTS = "mov.u32 %r0, tile; mad.lo.u32 %r1, %thread, 4, %r0; xor.b32 %r2, %r1, 128; xor.b32 %r3, %r1, 4; setp.eq.u32 %p0, %thread, 0;\n"
GATE = "@%p0 mbarrier.init.shared.b64 [gate], 1; bar.sync 0;\n"
AWAIT = "WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra WAIT;"
BULK_LOAD = "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%data], 512, [gate];\n"
BULK_STORE = "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%data], [tile], 512;"
WGMMA = (
    "cvt.u64.u32 %w0, %r0; shr.u64 %w0, %w0, 4; wgmma.fence.sync.aligned;"
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, %w0, %w0, 0, 1, 1, 0, 0;"
    "wgmma.commit_group.sync.aligned;"
)

# The kernel with a gap, what is wrong in the gap, what is right there, and the complaint.
CASES = {
    "past the end": (
        "ld.global.u8 %r4, [%data + ?]; HERE",
        "512",
        "511",
        "offset 512 lie outside their allocation of 512",
    ),
    "before the start": ("st.global.u8 [%data + ?], 0; HERE", "-1", "0", "offset -1 lie outside"),
    "null": ("mov.u64 %w0, ?; ld.global.u8 %r4, [%w0]; HERE", "0", "%data", "no allocation"),
    "unwritten address": ("? ld.global.u8 %r4, [%w0]; HERE", "", "mov.u64 %w0, %data;", "no allocation"),
    "past a shared array": (
        "ld.shared.u8 %r4, [%r0 + ?]; HERE",
        "4096",
        "4095",
        "outside the shared array tile of 4096",
    ),
    "past a local array": (
        ".local .b8 own[4]; st.local.u8 [own + ?], 0; HERE",
        "4",
        "3",
        "outside the local array own",
    ),
    "past a parameter": ("ld.param.u32 %r4, [data + ?]; HERE", "8", "4", "outside the parameter data"),
    "misaligned": ("ld.global.v2.u32 {%r4, %r5}, [%data + ?]; HERE", "4", "8", "not a multiple of 8"),
    "read after write": (
        "st.shared.u32 [%r1], 1; ?\nld.shared.u32 %r4, [%r2]; HERE",
        "bar.warp.sync -1;",
        "bar.sync 0;",
        "is read here, and was written by another",
    ),
    "within a warp": ("st.shared.u32 [%r1], 1; ?\nld.shared.u32 %r4, [%r3]; HERE", "", "bar.warp.sync -1;", "a race"),
    "write after read": (
        "ld.shared.u32 %r4, [%r2]; ?\nst.shared.u32 [%r1], 1; HERE",
        "",
        "bar.sync 0;",
        "is written here, and was read by another",
    ),
    "after a read by all": (
        "and.b32 %r4, %r1, -128; ld.shared.u32 %r5, [%r4]; setp.eq.u32 %p1, %thread, 31; ?\n@%p1 st.shared.u32 [%r4], 1; HERE",
        *("", "bar.warp.sync -1;", "was read by another"),
    ),
    "two writers at once": ("st.shared.u32 [tile], ?; HERE", "%thread", "7", "write different values"),
    "atomic and plain": (
        "red.shared.add.u32 [tile], 1; ?\nld.shared.u32 %r4, [tile]; HERE",
        "",
        "bar.sync 0;",
        "updated atomically",
    ),
    "cp.async": (
        "cp.async.ca.shared.global [%r1], [%data], 4; cp.async.commit_group; cp.async.wait_group ?;\nld.shared.u32 %r4, [%r1]; HERE",
        *("1", "0", "cp.async that is not known to be complete"),
    ),
    "bulk load": (
        f"{GATE} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 512; {BULK_LOAD} ?\nld.shared.u32 %r4, [%r1]; HERE",
        *("bar.sync 0;", AWAIT, "mbarrier has not been waited for"),
    ),
    "proxy fence": (
        f"st.shared.u32 [%r1], 1; ? bar.sync 0;\n{BULK_STORE} HERE\ncp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        *("", "fence.proxy.async;", "no fence.proxy.async"),
    ),
    "exit during a store": (
        f"{BULK_STORE} HERE\ncp.async.bulk.commit_group; ?",
        "",
        "cp.async.bulk.wait_group.read 0;",
        "exits while",
    ),
    "accumulator": (
        WGMMA + "?\nmov.b32 %r8, %r4; HERE",
        "",
        "wgmma.wait_group.sync.aligned 0;",
        "wgmma that has not been waited for",
    ),
    "wgmma's operand": (
        WGMMA + "?\nst.shared.u32 [%r1], 1; HERE",
        "bar.sync 0;",
        "wgmma.wait_group.sync.aligned 0;",
        "was read by a wgmma",
    ),
    "barrier deadlock": ("bar.sync 1, ?; HERE", "160", "128", "a deadlock"),
    "mbarrier deadlock": (
        f"{GATE} @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], ?; {BULK_LOAD} {AWAIT} HERE",
        "528",
        "512",
        "a deadlock",
    ),
    "shuffle deadlock": (
        "@%p0 bra OTHERS; shfl.sync.bfly.b32 %r4, %r1, 1, 31, ?; HERE\nOTHERS: bar.sync 0;",
        "-1",
        "%r9",
        "a deadlock",
    ),
    "uninitialised mbarrier": (
        "? @%p0 mbarrier.arrive.shared.b64 _, [gate]; HERE",
        "",
        GATE.strip(),
        "not initialised",
    ),
    "trap": ("@?%p3 trap; HERE", "!", "", "ran a trap"),
    "unsupported": ("? %w4; HERE", "stacksave.u64", "mov.u64 %w5,", "does not support stacksave.u64"),
}
MEMBERS = "setp.lt.u32 %p2, %thread, 32; selp.b32 %r9, -2, -1, %p2; setp.eq.u32 %p3, %thread, 999;\n"


def source_of(body):
    return snippets.module(TILE + SLOTS + MEMBERS + body.replace("HERE", "// HERE"))


def launch(device, source, **geometry):
    sp.Launcher.from_ptx(source, device=device).run(
        sp.zeros(512, np.uint8, device), **{"grid": 2, "block": 128} | geometry
    )


@pytest.mark.parametrize("case", CASES)
def test_a_fault_is_placed_and_its_twin_runs(emulator, case):
    body, wrong, right, complaint = CASES[case]
    source = source_of(body.replace("?", wrong))
    line = source[: source.index("HERE")].count("\n") + 1
    with pytest.raises(
        sp.DeviceError, match=rf"^<ptx>:{line}: .* block \(0, 0, 0\), thread \(\d+, 0, 0\): .*{complaint}"
    ):
        launch(emulator, source)
    launch(emulator, source_of(body.replace("?", right)))


def test_the_culprit_is_named(emulator):
    body = "mov.u32 %r4, %ctaid.y; mul.lo.u32 %r4, %r4, %thread; setp.eq.u32 %p1, %r4, 127; @%p1 trap;"
    with pytest.raises(sp.DeviceError, match=r"block \(0, 1, 0\), thread \(127, 0, 0\)"):
        launch(emulator, source_of(body), grid=(1, 2))


def test_a_race_between_the_blocks_of_a_cluster(emulator):
    body = "mov.u32 %r4, %cluster_ctarank; xor.b32 %r4, %r4, 1; mapa.shared::cluster.u32 %r4, %r1, %r4;"
    body += "st.shared::cluster.u32 [%r4], 1; ? ld.shared.u32 %r5, [%r1];"
    with pytest.raises(sp.DeviceError, match="a race"):
        launch(emulator, source_of(body.replace("?", "bar.sync 0;")), cluster=2)
    launch(emulator, source_of(body.replace("?", "barrier.cluster.arrive; barrier.cluster.wait;")), cluster=2)


def test_an_endless_loop_stops_at_the_budget(emulator, monkeypatch):
    monkeypatch.setenv("SINGE_PTX_EMULATOR_BUDGET", "1000")
    with pytest.raises(sp.DeviceError, match=r"emulator's budget of 1,000 steps.*SINGE_PTX_EMULATOR_BUDGET"):
        launch(emulator, source_of("AGAIN: bra AGAIN;"))


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_an_instruction_that_the_architecture_lacks(target):
    with pytest.raises(sp.DeviceError, match=r"<ptx>:9:1: elect.sync needs .target sm_90"):
        launch(sp.get_device("emulator", "sm_80"), snippets.module("elect.sync %r0|%p0, -1;", target=target))


@pytest.mark.parametrize("geometry", [{"shared_bytes": 65 * 1024}, {"cluster": 2}, {"block": (1, 1, 65)}])
def test_a_launch_past_the_limits_of_the_architecture(geometry):
    with pytest.raises(sp.DeviceError, match=f"{next(iter(geometry))}: expected"):
        launch(sp.get_device("emulator", "sm_75"), snippets.module("", target="sm_75"), **geometry)


def test_fresh_memory_and_registers_are_poisoned(emulator):
    data = sp.empty(3, np.float32, emulator)
    body = TILE + "ld.shared.b32 %r0, [tile]; st.global.v2.b32 [%data], {%r0, %r1};"
    snippets.launcher(emulator, body).run(data, grid=1, block=1)
    assert np.isnan(data.numpy()).all()


@pytest.mark.tiers(90)
def test_a_tma_store_is_clipped_to_16_bytes(device):
    if not device.traits.has_wgmma:
        pytest.skip("the snippet is written for sm_90a")
    rows = sp.zeros((2, 56), np.int32, device)
    tensor_map = device.map_encoder(TensorShape(4, (53, 2), (224,), (64, 2)))(rows.pointer)
    body = f"""{TILE} {SLOTS} st.shared.u32 [%r1], 1; fence.proxy.async; bar.sync 0; cvta.param.u64 %w0, map;
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%w0, {{0, 0}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    kernel = snippets.launcher(device, body, parameters=".param .u64 data, .param .align 64 .b8 map[128]")
    kernel.run(rows, tensor_map, grid=1, block=128)
    assert rows.numpy().sum(1).tolist() == [56, 56]
