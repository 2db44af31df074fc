"""How often a model whose layers went through `weights.quantize` picks the token that it picks unquantised.

Both run in `transformers` in f32, on the unquantised model's own answers, so only the rounding of the weights differs.
"""

import argparse
import copy
from typing import Any

import ml_dtypes
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from singe_ptx import weights

_QUESTIONS = (
    "Why is the sky blue?",
    "Write a Python function that reverses a list.",
    "Give me a recipe for pancakes.",
    "Tell me a short story about a lighthouse.",
    "What caused the French Revolution?",
    "How do I multiply two matrices?",
)
_TOKENS = 96


def _rounded(model: Any, format: str) -> Any:
    model = copy.deepcopy(model)
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = weights.quantize(layer.weight.numpy().astype(ml_dtypes.bfloat16), format)
            layer.weight.copy_(torch.from_numpy(weight.dequantize("float32").numpy()))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name = parser.parse_args().model
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokenizer, answers = AutoTokenizer.from_pretrained(name), []
    for question in _QUESTIONS:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        answers.append((prompt.input_ids.shape[1], model.generate(**prompt, max_new_tokens=_TOKENS, do_sample=False)))

    def predictions(each: Any) -> Any:
        return torch.cat([each(text).logits[0, start - 1 : -1] for start, text in answers]).log_softmax(-1)

    exact = predictions(model)
    for format in "fp8", "int4":
        got = predictions(_rounded(model, format))
        same, divergence = got.argmax(-1) == exact.argmax(-1), (exact.exp() * (exact - got)).sum(-1)
        print(f"{format}: {same.sum()} of {len(same)} tokens agree; KL divergence {divergence.mean():.3f}", flush=True)


if __name__ == "__main__":
    main()
