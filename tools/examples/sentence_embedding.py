"""Sentence embeddings from all-MiniLM-L6-v2, on our kernels alone, on a GPU or the emulator.

    pip install '.[examples]'
    python -m tools.examples.sentence_embedding "A cat sleeps." "The kitten is napping." "Prices rose."

The model is by the sentence-transformers project (Apache 2.0). It comes from the Hugging Face hub, or from a folder.
"""

import argparse
import json
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import singe_ptx as sp
from singe_ptx import ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # a longer sentence is cut, as it was when the model was trained


def file_of(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


class Encoder:
    """A BERT encoder in f16, with mean pooling."""

    def __init__(self, model: str = MODEL) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        self._config = json.loads(Path(file_of(model, "config.json")).read_text())
        self._tokenizer = Tokenizer.from_file(file_of(model, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        stored = load_file(file_of(model, "model.safetensors"))
        self._weights = {name: sp.to_device(array.astype(np.float16)) for name, array in stored.items()}

    def encode(self, sentences: list[str]) -> np.ndarray:
        """A unit vector for each. The sentences' tokens are rows of one matrix, so nothing is padded."""
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch(sentences)]
        bounds = np.cumsum([0, *map(len, ids)])
        x, starts = self._embed(ids), sp.to_device(bounds)
        heads = len(x), self._config["num_attention_heads"], -1
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            q, k, v = (self._linear(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
            context = ops.varlen_attention(q.reshape(heads), k.reshape(heads), v.reshape(heads), starts, starts)
            x = self._output(context.reshape(x.shape), x, f"{layer}.attention.output")
            x = self._output(self._linear(x, f"{layer}.intermediate.dense", "gelu"), x, f"{layer}.output")
        x, vectors = ops.cast(x, np.float32), sp.empty((len(ids), x.shape[1]), np.float32)
        for row, (start, stop) in enumerate(pairwise(bounds.tolist())):
            ops.mean(x[start:stop], 0, out=vectors[row])
        sp.Launcher("l2_norm").run(vectors, 1e-12)
        return vectors.numpy()

    def _embed(self, ids: list[list[int]]) -> Any:
        words, positions = np.concatenate(ids), np.concatenate([np.arange(len(each)) for each in ids])
        word, position, token_type = (
            ops.embed(self._weights[f"embeddings.{table}_embeddings.weight"], sp.to_device(rows))
            for table, rows in (("word", words), ("position", positions), ("token_type", 0 * words))
        )
        return self._add_and_norm(word, ops.add(position, token_type), "embeddings")

    def _output(self, hidden: Any, x: Any, name: str) -> Any:
        return self._add_and_norm(self._linear(hidden, f"{name}.dense"), x, name)

    def _linear(self, x: Any, name: str, activation: str = "none") -> Any:
        return ops.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], activation)

    def _add_and_norm(self, update: Any, x: Any, name: str) -> Any:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return ops.add_layer_norm(update, weight, bias, self._config["layer_norm_eps"], residual=x)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.examples.sentence_embedding", description=__doc__.splitlines()[0]
    )
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    options = parser.parse_args(arguments)
    try:
        encoder = Encoder(options.model)
    except ImportError as error:
        parser.error(f"{error.name} is missing: pip install '.[examples]'")
    vectors = encoder.encode(options.sentences)
    print("cosine similarity")
    for sentence, cosines in zip(options.sentences, ops.matmul(vectors, vectors.T), strict=True):
        print(*(f"{cosine:6.3f}" for cosine in cosines), "", sentence)
    return 0


if __name__ == "__main__":
    sys.exit(main())
