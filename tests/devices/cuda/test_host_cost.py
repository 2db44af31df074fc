"""What a server's changing token counts cost, on a mock driver that takes CPU tensors for its own."""

import pytest

from tests.devices.cuda.test_other_drivers import with_mock

POSING = """
import gc, torch
from singe_ptx import ops
from singe_ptx.arguments import tensors
from singe_ptx.devices.cuda import packet
torch.Tensor.get_device, tensors.torch_stream = lambda tensor: 0, lambda index: int
def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)
x, up, down, gain = empty(10_100, 512), empty(4096, 512), empty(512, 2048), empty(512)
def layer(count):
    hidden = ops.linear(ops.rms_norm(x[:count], gain), up, activation="silu", gated=True)
    return ops.linear(hidden, down, residual=x[:count])
"""


def test_after_warming_up_no_count_compiles(torch):
    script = """
sp.warm_up(layer, range(1, 3000))
before = sp.get_device().cache_info().misses
for count in range(1, 3000):
    layer(count)
print(before > 6, sp.get_device().cache_info().misses - before)
"""
    assert with_mock(POSING + script) == "True 0"


def test_ten_thousand_counts_leave_memory_flat(torch):
    script = """
def objects_after(counts):
    for count in counts:
        ops.linear(x[:count], up[:64])
    mock.launches.clear()
    gc.collect()
    return len(gc.get_objects())
half = objects_after(range(1, 5000))
print(objects_after(range(5000, 10_001)) - half < 5000)
"""
    assert with_mock(POSING + script) == "True"


def test_a_repeated_call_sends_what_the_checked_one_does(torch):
    script = """
sent, out, other = [], empty(70, 4096), empty(70, 4096)
packet.CudaPacket.send = lambda each: sent.append(each._buffer.tobytes()[each._start :][: len(each._buffer) - 128])
for _ in range(4):
    for residual in out, other:
        ops.linear(x[:70], up, residual=residual, out=out)
print(len(sent), sent == sent[:2] * 4, sent[0] != sent[1])
other.untyped_storage().resize_(64)
ops.linear(x[:70], up, residual=other, out=out)
"""
    counts, refusal = with_mock(POSING + script).splitlines()
    assert counts == "8 True True"
    assert "residual: expected storage of 573440 bytes" in refusal


def test_each_alignment_gets_its_own_launch_and_is_checked_once(torch):
    script = """
from singe_ptx.calling.bound import BoundCall
sent, checked, check = [], [], BoundCall.of
packet.CudaPacket.send = lambda each: sent.append(each)
BoundCall.of = lambda *call: checked.append(call) or check(*call)
flat, out, relu = empty(2**20 + 8), empty(2**20), sp.Launcher("relu_bf16")
tensors.read_tensor(flat)
offsets = [0, 0, 0, 0, 1, 0, 1, 1, 1, 8, 0, 1, 2, 0]
for offset in offsets:
    relu.run(flat[offset:][: 2**20], out)
first = {offset % 8: launch for offset, launch in zip(offsets[::-1], sent[::-1])}
print(len(checked), sent == [first[offset % 8] for offset in offsets], len(set(sent)))
"""
    assert with_mock(POSING + script) == "3 True 3"


def test_a_repeated_call_on_barred_memory_is_refused(torch):
    script = """
relu, source, out = sp.Launcher("relu_bf16"), empty(64), empty(64)
for _ in range(4):
    relu.run(source, out)
torch._C._set_throw_on_mutable_data_ptr(source)
relu.run(source, out)
"""
    assert "expected an array that exposes its memory" in with_mock(POSING + script)


def test_a_tensor_with_no_memory_is_refused_where_repeated_calls_had_none(torch):
    script = """
for _ in range(5):
    ops.linear(x[:8], up, None)
ops.linear(x[:8], up, empty(4096).to_sparse())
"""
    assert with_mock(POSING + script).startswith("ops.linear: bias: expected an array")


def test_after_warming_up_a_new_count_runs_no_planner(torch):
    script = """
from singe_ptx.ops.front import Operation
sp.warm_up(layer, range(1, 1000))
written, write = [], Operation._write
Operation._write = lambda *call: written.append(call) or write(*call)
for count in range(513, 1000):  # past 512, since a count that equals another axis is a kind of call by itself
    layer(count)
print(len(written))
"""
    assert with_mock(POSING + script) == "0"


def test_a_new_count_skips_the_reading_and_sends_what_a_checked_call_does(torch):
    script = """
from singe_ptx.calling.bound import BoundCall, recording
sent, checked, check, out = [], [], BoundCall.of, empty(3000, 512)
packet.CudaPacket.send = lambda each: sent.append(
    (each._name, each._config.gridDimX, each._buffer.tobytes()[each._start :][: len(each._buffer) - 128])
)
BoundCall.of = lambda *call: checked.append(call) or check(*call)
def every_count():
    for count in 70, 1, 2, 9, 33, 300, 512, 2999:
        ops.linear(x[:count], up[:512], residual=x[:count], out=out[:count])
        ops.rms_norm(x[:count, :256], gain[:256], 1e-5, out=out.view(-1, 256)[:count])
tensors.read_tensor(x)
every_count()
quick, reads = sent.copy(), len(checked)
recording.set([])
every_count()
print(reads, sent == quick * 2)
"""
    assert with_mock(POSING + script) == "2 True"


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("ops.linear(x[:9, :256], up, out=out[:9])", "ops.linear: weight: expected"),
        ("ops.linear(x[:9], up, out=out[:10])", "ops.linear: out: expected"),
        ("ops.linear(x[:9], up, out=out[:1].expand(9, -1))", "its own address"),
        ("ops.linear(out[:9, :512], up, out=out[:9])", "overlaps"),
        ("rows = x[:9]; x.untyped_storage().resize_(64); ops.linear(rows, up, out=out[:9])", "expected storage"),
    ],
)
def test_new_sizes_are_refused_as_in_a_first_call(torch, call, complaint):
    assert complaint in with_mock(f"{POSING}out = empty(20, 4096)\nops.linear(x[:8], up, out=out[:8])\n{call}\n")


def test_a_count_of_zero_between_others(torch):
    script = "print([tuple(ops.linear(x[1:][:count], up).shape) for count in (0, 5, 0, 6)], len(mock.launches))"
    assert with_mock(POSING + script) == "[(0, 4096), (5, 4096), (0, 4096), (6, 4096)] 2"
