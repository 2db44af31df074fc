"""Models with `attn_implementation="singe"`, against the same models with PyTorch's attention."""

import importlib

import pytest

import singe_ptx as sp

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 50}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2, "pad_token_id": 0}


@pytest.fixture
def transformers(torch):
    module = pytest.importorskip("transformers")
    importlib.import_module("singe_ptx.torch_ops").register_with_transformers()
    torch.manual_seed(0)
    with torch.no_grad():
        yield module


def with_each(model, peer, run):
    results = []
    for name in "singe", peer:
        model.set_attn_implementation(name)
        assert model.config._attn_implementation == name
        results.append(run())
    return results


def padded_batch(torch, place):
    tokens = torch.randint(1, 50, (2, 9), device=place)
    tokens[1, :4] = 0
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


@pytest.mark.parametrize(
    ("family", "settings", "peer"),
    [
        ("llama", DECODER, "sdpa"),
        ("gemma2", DECODER | {"sliding_window": 4, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4}, "eager"),
        ("gpt_oss", DECODER | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 2}, "eager"),
        ("bert", SIZES | {"initializer_range": 0.2}, "sdpa"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_models_with_random_weights(torch, transformers, place, family, settings, peer):
    config = transformers.AutoConfig.for_model(family, **settings)
    model, batch = transformers.AutoModel.from_config(config).to(place).eval(), padded_batch(torch, place)
    for inputs in batch, {"input_ids": batch["input_ids"][:1]}:
        ours, theirs = with_each(model, peer, lambda inputs=inputs: model(**inputs).last_hidden_state)
        real = inputs["input_ids"] > 0
        torch.testing.assert_close(ours[real], theirs[real], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("rows", [1, 2], ids=["alone", "padded"])
def test_generate(torch, transformers, place, cache, rows):
    config = transformers.AutoConfig.for_model("llama", **DECODER)
    model = transformers.AutoModelForCausalLM.from_config(config).to(place, torch.float16).eval()
    batch = {name: each[:rows] for name, each in padded_batch(torch, place).items()}
    options = {"cache_implementation": cache, "disable_compile": True, "output_logits": True, "do_sample": False}
    ours, theirs = with_each(
        model, "sdpa", lambda: model.generate(**batch, **options, max_new_tokens=3, return_dict_in_generate=True)
    )
    assert torch.equal(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, atol=3e-2, rtol=1e-2)


def test_dropout_is_refused(torch, transformers, place):
    config = transformers.AutoConfig.for_model("llama", **DECODER, attention_dropout=0.1)
    model = transformers.AutoModel.from_config(config, attn_implementation="singe").to(place).train()
    with pytest.raises(sp.ArgumentError, match="dropout"):
        model(**padded_batch(torch, place))


def test_a_trained_model_continues_a_padded_batch_as_with_sdpa(torch, transformers, place):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(TRAINED, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            TRAINED, attn_implementation="singe", dtype=torch.float16
        )
    except OSError:
        pytest.skip(f"{TRAINED} cannot be downloaded")
    batch = tokenizer(["The capital of France is", "One, two,"], padding=True, return_tensors="pt").to(place)
    options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    ours, theirs = with_each(model.to(place), "sdpa", lambda: model.generate(**batch, **options))
    assert torch.equal(ours.sequences, theirs.sequences)
    assert "Paris" in tokenizer.decode(ours.sequences[0])
    torch.testing.assert_close(ours.logits, theirs.logits, atol=0.15, rtol=0)
