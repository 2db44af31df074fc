from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests.harness import assert_close
from tests.reference import rwkv_model as reference
from tools.examples.rwkv import Decoder, Prefill, main
from tools.examples.rwkv_checkpoint import Sizes, random_checkpoint, read
from tools.examples.rwkv_weights import DTYPES, Weights

V4 = Sizes(4, layers=2, vocabulary=50, channels=64, hidden=128)
V7 = Sizes(7, layers=2, vocabulary=50, channels=128, hidden=128, head_size=64, ranks=(16, 8, 8, 24))
TOLERANCE = {"f16": 1e-2, "bf16": 8e-2}


def tiny(sizes, dtype=bfloat16):
    """As in the official files, the shifts' vectors have three axes."""
    checkpoint = random_checkpoint(sizes, np.random.default_rng(0).standard_normal)
    return {
        name: array.astype(dtype)[(None, None) if "time_mix" in name or ".x_" in name else ()]
        for name, array in checkpoint.items()
    }


def prompts_of(*lengths):
    return [np.random.default_rng(length).integers(50, size=length).tolist() for length in lengths]


def continued(weights, prompts, steps=1, most=8192):
    """The chosen tokens, the last step's logits and the state."""
    state = weights.fresh_state(len(prompts))
    Prefill(weights, state, [prompt[:-1] for prompt in prompts], most).run()
    decoder = Decoder(weights, state)
    return decoder.run([prompt[-1] for prompt in prompts], steps), decoder.logits.numpy(), state.numpy()


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("sizes", "dtype"), [(V4, "f16"), (V7, "f16"), (replace(V7, layers=1), "bf16")])
def test_logits_and_stored_state_after_prefill_and_decoding(device, sizes, dtype):
    checkpoint, prompts = tiny(sizes), prompts_of(18, 1, 7)
    chosen, logits, state = continued(Weights(checkpoint, dtype, device=device), prompts, steps=2, most=20)
    assert chosen[:, -1].tolist() == logits.argmax(-1).tolist()
    for slot, prompt in enumerate(prompts):
        exact_logits, exact_state = reference.run(checkpoint, [*prompt, chosen[slot, 0]])
        assert_close(logits[slot], exact_logits[-1], TOLERANCE[dtype])
        assert_close(state[:, slot], exact_state, 2 * TOLERANCE[dtype])


@pytest.mark.tiers(90)
def test_a_residual_stream_beyond_f16_is_halved(device):
    checkpoint = tiny(replace(V4, layers=7, channels=8, hidden=8), np.float32)
    checkpoint["blocks.6.ffn.value.weight"] = np.eye(8) * 1e5
    checkpoint["blocks.6.ffn.key.weight"] = np.eye(8)
    checkpoint["blocks.6.ffn.receptance.weight"] = np.eye(8) * 9
    checkpoint["blocks.6.ln2.weight"][:] = 0
    checkpoint["blocks.6.ln2.bias"] = np.linspace(0.1, 1, 8)
    checkpoint["blocks.6.ffn.time_mix_k"][:] = 1
    _, logits, _ = continued(Weights(checkpoint, device=device), [[3]])
    assert_close(logits, reference.run(checkpoint, [3])[0], TOLERANCE["f16"])


@pytest.mark.tiers(90)
@pytest.mark.parametrize("quantize", ["int8", "nf4"])
def test_weights_that_quantise_exactly_give_the_same_logits(device, quantize):
    checkpoint, rng = tiny(replace(V7, layers=1), np.float16), np.random.default_rng(1)
    levels = sp.NF4_LEVELS if quantize == "nf4" else np.linspace(-1, 1, 256)
    for name, array in checkpoint.items():
        if name.startswith("blocks") and name.endswith("weight") and array.ndim == 2:
            array[:] = rng.choice(levels, array.shape) / 8
            array[:, ::64], array[:, 1::64] = 1 / 8, -1 / 8
    weights, prompts = Weights(checkpoint, quantize=quantize, device=device), prompts_of(4)
    assert weights.blocks[0]["att.rkv"].arrays[0].dtype == np.uint8
    assert_close(continued(weights, prompts)[1][0], reference.run(checkpoint, prompts[0])[0][-1], TOLERANCE["f16"])


def save(checkpoint, path):
    if path.suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file(checkpoint, path)
    else:
        torch = pytest.importorskip("torch")
        torch.save(
            {name: torch.tensor(array.astype(np.float32)).bfloat16() for name, array in checkpoint.items()}, path
        )


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_files_are_read_bit_for_bit(tmp_path, suffix):
    checkpoint = tiny(V7)
    save(checkpoint, tmp_path / f"model{suffix}")
    loaded = read(tmp_path / f"model{suffix}")
    assert Sizes.of(loaded) == V7
    for name, array in checkpoint.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_the_command_prints_continuations_and_speeds(tmp_path, capsys):
    checkpoint = tiny(replace(V4, layers=1))
    save(checkpoint, tmp_path / "model.pth")
    main([str(tmp_path / "model.pth"), "1,2,3", "4", "--steps", "2"])
    output = capsys.readouterr()
    for prompt, line in zip([[1, 2, 3], [4]], output.out.split(), strict=True):
        chosen = [int(token) for token in line.split(",")]
        assert chosen == reference.run(checkpoint, prompt + chosen[:1])[0][-2:].argmax(-1).tolist()
    assert "decode: 4 tokens" in output.err
    assert "tokens/s" in output.err


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match=r"[12]"):
        main([str(argument) for argument in arguments])
    return capsys.readouterr().err


@pytest.mark.parametrize("name", ["model.pth", "model.safetensors", "model.bin"])
def test_missing_and_damaged_files_are_refused(tmp_path, capsys, name):
    pytest.importorskip("safetensors" if "safe" in name else "torch")
    assert name in refusal(capsys, tmp_path / name, "1")
    for contents in (b"", b"no checkpoint at all"):
        (tmp_path / name).write_bytes(contents)
        assert name in refusal(capsys, tmp_path / name, "1")


def test_a_pickle_of_other_objects_is_refused(tmp_path, capsys):
    pytest.importorskip("torch").save({"emb.weight": Fraction(1, 2)}, tmp_path / "model.pth")
    assert "only named tensors" in refusal(capsys, tmp_path / "model.pth", "1")


def test_bad_prompts_are_refused(tmp_path, capsys):
    save(tiny(V4), tmp_path / "model.pth")
    assert "from 0 to 49" in refusal(capsys, tmp_path / "model.pth", "1,50")
    assert "invalid token_ids" in refusal(capsys, tmp_path / "model.pth", "")


@pytest.mark.parametrize("name", ["emb.weight", "blocks.0.att.r_k", "blocks.1.att.v2", "ln_out.bias"])
def test_a_tensor_that_is_missing_or_misshapen_is_named(name):
    checkpoint = tiny(V7)
    for broken in (checkpoint | {name: np.zeros(3)}, {key: checkpoint[key] for key in checkpoint.keys() - {name}}):
        with pytest.raises(ValueError, match=name):
            Sizes.of(broken)


def transformers_logits(checkpoint, sizes, prompt):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.RwkvConfig(
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.channels,
        num_hidden_layers=sizes.layers,
        intermediate_size=sizes.hidden,
        rescale_every=0,
    )
    model = transformers.RwkvForCausalLM(config).eval()
    renames = {"emb.": "embeddings.", "ln0": "pre_ln", ".att.": ".attention.", ".ffn.": ".feed_forward."}
    renames |= {f"time_mix_{name[0]}": f"time_mix_{name}" for name in ("key", "value", "receptance")}
    tensors = {}
    for name, array in checkpoint.items():
        for old, new in renames.items():
            name = name.replace(old, new)
        tensors[name if name == "head.weight" else f"rwkv.{name}"] = torch.tensor(array.astype(np.float32))
    model.load_state_dict(tensors)
    with torch.no_grad():
        return model(torch.tensor([prompt])).logits[0, -1].numpy()


@pytest.mark.parametrize("dtype", DTYPES)
def test_rwkv_4_agrees_with_transformers(gpu, dtype):
    sizes = replace(V4, layers=8, channels=256, hidden=1024)
    checkpoint, prompts = tiny(sizes), prompts_of(100, 9)
    _, logits, _ = continued(Weights(checkpoint, dtype, device=gpu), prompts)
    for slot, prompt in enumerate(prompts):
        assert_close(logits[slot], transformers_logits(checkpoint, sizes, prompt), TOLERANCE[dtype])
