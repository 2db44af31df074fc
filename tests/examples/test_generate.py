"""The generation example, against `transformers`."""

import json
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("transformers")

from tests.conftest import HAS_GPU
from tests.harness import assert_close
from tests.processes import ROOT
from tools.examples.generate import checkpoint, engine, text
from tools.examples.generate.__main__ import main
from tools.examples.generate.config import Config
from tools.examples.generate.engine import Engine

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS, STEPS = 96, 12 if HAS_GPU else 3
SIZES = {
    "vocab_size": WORDS,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "head_dim": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "eos_token_id": None,
}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 100.0}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 32}, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": {"head_dim": 64},
}
PROMPTS = [list(range(3, 25)), [7], list(range(90, 75, -1))]


def saved(torch, folder, family="llama"):
    """A model with random weights, in several files, and a tokenizer whose words are numbers."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, each in model.named_parameters():
        each.normal_(float("norm" in name), 0.3 if each.ndim == 1 else 0.1)
    model.half().save_pretrained(folder, max_shard_size="200KB")
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(WORDS)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.float()


def load(folder, quantize=None):
    return checkpoint.load(folder, Config.read(folder / "config.json"), quantize)


def generated(running, count):
    pairs = list(running.generate())
    return [[token for sequence, token in pairs if sequence == i] for i in range(count)]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_tokens_of_each_architecture(torch, tmp_path, monkeypatch, family):
    monkeypatch.setattr(engine, "CHUNK", 16)
    theirs = saved(torch, tmp_path, family)
    running = Engine(load(tmp_path), PROMPTS, STEPS, temperature=0.0)
    for prompt, tokens, logits in zip(PROMPTS, generated(running, 3), running.logits.numpy(), strict=True):
        exact = theirs(torch.tensor([prompt + tokens[:-1]])).logits[0, -STEPS:].numpy()
        assert_close(logits, exact[-1], 1e-2)
        assert (exact[range(STEPS), tokens] > exact.max(1) - 0.01).all()  # the best, but for a near tie


def test_a_quantised_checkpoint_is_read_as_it_is_stored(torch, tmp_path):
    from safetensors.torch import save_file

    theirs = saved(torch, tmp_path, "qwen2")
    tensors = {name: each.half() for name, each in theirs.state_dict().items()}
    for name, weight in theirs.named_parameters():
        if name.endswith("proj.weight"):
            tensors[f"{name}_scale"] = scale = weight.abs().max() / 448
            tensors[name] = (weight / scale).to(torch.float8_e4m3fn)
            weight.copy_(tensors[name].float() * scale)
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors.index.json").unlink()
    config = json.loads((tmp_path / "config.json").read_text()) | {"quantization_config": {"quant_method": "fp8"}}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    running = Engine(load(tmp_path), PROMPTS[2:], 1)
    generated(running, 1)
    exact = theirs(torch.tensor(PROMPTS[2:])).logits[:, -1].numpy()
    assert np.linalg.norm(running.logits.numpy() - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize(("format", "error", "share"), [("int4", 0.4, 0.4), ("fp8", 0.15, 0.6)])
def test_quantising_as_it_loads(torch, tmp_path, format, error, share):
    exact = saved(torch, tmp_path)(torch.tensor([[5, 6]])).logits[:, -1].numpy()
    model = load(tmp_path, format)
    generated(running := Engine(model, [[5, 6]], 1), 1)
    assert np.linalg.norm(running.logits.numpy() - exact) < error * np.linalg.norm(exact)
    assert model.nbytes < share * load(tmp_path).nbytes


def test_the_command_samples_by_its_seed_stops_at_the_end_token_and_needs_no_torch(torch, tmp_path, capsys):
    saved(torch, tmp_path)
    arguments = [str(tmp_path), "1 2", "3", "--max-tokens", "3", "--top-k", "50", "--temperature", "9", "--seed"]

    def printed(seed):
        assert main([*arguments, seed]) == 0
        return [line.split() for line in capsys.readouterr().out.split("\n\n")]

    first, second = printed("1")
    assert (first[:2], second[0], len(first), len(second)) == (["1", "2"], "3", 5, 4)
    assert printed("2") != [first, second]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [int(first[3])]}))
    script = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('tools.examples.generate', None, '__main__')"
    )
    run = subprocess.run([sys.executable, "-c", script, *arguments, "1"], cwd=ROOT, capture_output=True, text=True)
    assert run.stdout.split("\n\n")[0].split() == first[: first.index(first[3], 2)], run.stderr
    assert "a second" in run.stderr and ("bandwidth" in run.stderr) == HAS_GPU


@pytest.mark.parametrize(
    ("changes", "arguments", "reason"),
    [
        ({"model_type": "gemma"}, ["1"], "architecture 'gemma' is not supported"),
        ({"rope_parameters": {"rope_type": "yarn"}}, ["1"], "RoPE scaling 'yarn'"),
        ({"intermediate_size": 64}, ["1"], "gate_proj.weight: expected shape (64, 128)"),
        ({"quantization_config": {"quant_method": "fp8"}}, ["1", "--quantize", "fp8"], "quantised already"),
        ({}, ["1", "--max-tokens", "128"], "the model takes 128"),
        ({}, [""], "no tokens"),
        ({}, ["1", "--chat"], "tokenizer_config.json"),
    ],
)
def test_what_it_cannot_run_is_named(torch, tmp_path, capsys, changes, arguments, reason):
    saved(torch, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | changes))
    assert main(["--max-tokens", "1", str(tmp_path), *arguments]) == 1
    assert reason in capsys.readouterr().err


@pytest.fixture
def trained():
    try:
        return checkpoint.folder_of(TRAINED)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def test_a_chat_is_written_as_transformers_writes_it(trained):
    from transformers import AutoTokenizer

    prompt = "What is {{ 1 + 1 }}?"
    messages, tokenizer = [{"role": "user", "content": prompt}], AutoTokenizer.from_pretrained(trained)
    assert text.as_chat(trained, prompt) == tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )


@pytest.mark.timeout(900)
def test_a_trained_model_gives_the_tokens_of_transformers(torch, trained):
    from transformers import AutoModelForCausalLM

    prompt = text.tokenizer_of(trained).encode("One, two,").ids
    theirs = AutoModelForCausalLM.from_pretrained(trained, dtype=torch.float32)
    expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=STEPS, do_sample=False)[:, len(prompt) :]
    assert generated(Engine(load(trained), [prompt], STEPS, temperature=0.0), 1) == expected.tolist()
