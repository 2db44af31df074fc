"""Layers that the makers' own packages quantised, and a QuantizedWeight in `torch_ops`."""

import importlib

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops, weights
from tests.harness import assert_close, assert_within, random
from tests.operations import as_tensor, from_any
from tests.reference import checkpoints as stored
from tests.reference import layers
from tests.weights.layers import F16, F32, TOLERANCE, load


def assert_agree(weight, theirs):
    exact, x = theirs.double().numpy(), random((3, theirs.shape[1]), F16)
    assert_within(weight.dequantize(F32).numpy(), exact, 1e-6 * np.abs(exact))
    assert_close(ops.linear(x, weight), layers.linear(x, exact), TOLERANCE[F16])


@pytest.mark.parametrize(
    "scheme",
    [
        {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128},
        {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": False},
        {"num_bits": 4, "type": "int", "strategy": "channel", "symmetric": False},
        {"num_bits": 8, "type": "float", "strategy": "tensor"},
        {"num_bits": 8, "type": "float", "strategy": "channel"},
        {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [128, 128]},
    ],
    ids=lambda scheme: " ".join(map(str, scheme.values())),
)
def test_compressed_tensors(torch, scheme):
    pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization.utils import calculate_qparams

    settings, rows = quantization.QuantizationArgs(**scheme), 256 if scheme["strategy"] == "block" else 20
    values = torch.from_numpy(random((rows, 256), F32, scale=0.05))
    down, across = {"tensor": (rows, 256), "block": (128, 128)}.get(scheme["strategy"], (1, settings.group_size or 256))
    blocks = values.view(rows // down, down, -1, across)
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), settings)
    format = "pack-quantized" if scheme["type"] == "int" else "float-quantized"
    group, maker = (
        quantization.QuantizationScheme(targets=["Linear"], weights=settings),
        BaseCompressor.get_value_from_registry(format),
    )
    tensors = maker.compress({"weight": values, "weight_scale": scale, "weight_zero_point": zero}, group)
    config = quantization.QuantizationConfig(config_groups={"group_0": group}, format=format).model_dump(mode="json")
    assert_agree(weights.from_checkpoint(tensors, config), maker.decompress(tensors, group)["weight"])


@pytest.mark.parametrize(("kind", "nested", "block"), [("nf4", False, 64), ("nf4", True, 64), ("fp4", True, 128)])
def test_bitsandbytes(torch, kind, nested, block):
    maker = pytest.importorskip("bitsandbytes.functional")
    values = torch.from_numpy(random((72, 256), F32, scale=0.05))
    codes, state = maker.quantize_4bit(values, blocksize=block, compress_statistics=nested, quant_type=kind)
    tensors = {"weight": codes} | {f"weight.{name}": each for name, each in state.as_dict(packed=True).items()}
    config = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": kind}
    assert_agree(weights.from_checkpoint(tensors, config), maker.dequantize_4bit(codes, state))


@pytest.fixture
def model(torch):
    """With a weight made before `torch_ops` is imported, if no other test has done that, and others after."""
    first = stored.gptq(64, 128, groups=np.arange(128) * 0)
    projection = load(first, None)
    torch_ops = importlib.import_module("singe_ptx.torch_ops")
    gate_up, down = stored.mxfp4(64, 32, (2,)), stored.bitsandbytes(32, 32)
    experts = load(gate_up, None), weights.stack([load(down, None)] * 2)

    def run(x, ids, shares):
        hidden = torch_ops.linear(x, weight=projection, activation="silu", gated=True)
        return torch_ops.moe_layer(hidden, *experts, ids, shares, residual=hidden) * 2

    def check(function, tokens):
        x, ids, shares = random((tokens, 128), F16, tokens), np.arange(tokens)[:, None] % 2, random((tokens, 1), F32)
        hidden = layers.linear(x, first.weight, act="silu", gated=True)
        exact = 2 * layers.moe_layer(hidden, gate_up.weight, [down.weight] * 2, ids, shares, residual=hidden)
        assert_close(from_any(function(*map(as_tensor, (x, ids, shares)))), exact, 3 * TOLERANCE[F16])

    return run, check


def test_eagerly_and_compiled_whole(torch, model):
    run, check = model
    check(run, 3)
    backend = "aot_eager" if sp.get_device().place == "emulator" else "inductor"
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend=backend)
    for tokens in (3, 5):
        check(compiled, tokens)


def test_the_operator_passes_opcheck(torch, model):
    tensor, packing = load(stored.awq(8, 128), None)._for_torch
    arguments = as_tensor(random((2, 128), F16)), tensor
    torch.library.opcheck(torch.ops.singe_ptx.linear_quantized.default, arguments, {"weight_packing": packing})


def test_in_cuda_graphs(gpu, torch, model):
    run, check = model

    def replayed(x, *routing):
        graph, source = torch.cuda.CUDAGraph(), torch.ones_like(x)
        with torch.cuda.graph(graph):
            result = run(source, *routing)
        source.copy_(x)
        graph.replay()
        return result

    check(replayed, 3)
    compiled = torch.compile(run, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        check(compiled, 3)
