"""Sentence embeddings from all-MiniLM-L6-v2, on our kernels alone, on a GPU or the emulator.

    pip install '.[examples]'
    python -m tools.examples.sentence_embedding "A cat sleeps." "The kitten is napping." "Prices rose."

The model is by the sentence-transformers project (Apache 2.0). It comes from the Hugging Face hub, or from a folder.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import singe_ptx as sp
from singe_ptx import DeviceArray, ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # a longer sentence is cut, as it was when the model was trained

_MATMUL, _ADD, _L2_NORM = map(sp.Launcher, ("bmm_f32", "add", "l2_norm"))


def file_of(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


class Encoder:
    """A BERT encoder with mean pooling. Its matrices are kept in f16, and everything else in f32."""

    def __init__(self, model: str = MODEL) -> None:
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        self._config = json.loads(Path(file_of(model, "config.json")).read_text())
        self._tokenizer = Tokenizer.from_file(file_of(model, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._weights = {
            name: sp.to_device(array.astype(np.float16 if array.ndim == 2 else np.float32))
            for name, array in load_file(file_of(model, "model.safetensors")).items()
        }

    def encode(self, sentences: list[str]) -> np.ndarray:
        """A unit vector for each. The sentences' tokens are rows of one matrix, so nothing is padded."""
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch(sentences)]
        ends = np.cumsum([len(each) for each in ids]).tolist()
        spans = [slice(end - len(each), end) for each, end in zip(ids, ends, strict=True)]
        x = self._embed(ids)
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            x = self._residual(x, self._attend(x, f"{layer}.attention.self", spans), f"{layer}.attention.output")
            x = self._residual(x, self._linear(x, f"{layer}.intermediate.dense", "gelu"), f"{layer}.output")
        means = [ops.mean(x[span], 0) for span in spans]
        for mean in means:
            _L2_NORM.run(mean, 1e-12)
        return np.stack([mean.numpy() for mean in means])

    def _embed(self, ids: list[list[int]]) -> DeviceArray:
        words, positions = np.concatenate(ids), np.concatenate([np.arange(len(each)) for each in ids])
        x = sp.zeros((len(words), self._config["hidden_size"]), np.float32)
        for table, rows in (("word", words), ("position", positions), ("token_type", 0 * words)):
            _ADD.run(
                ops.embed(self._weights[f"embeddings.{table}_embeddings.weight"], sp.to_device(rows.astype(np.int32))),
                x,
            )
        return self._normalize(x, "embeddings")

    def _attend(self, x: DeviceArray, name: str, spans: list[slice]) -> DeviceArray:
        count = self._config["num_attention_heads"]
        context, size = sp.empty(x.shape, np.float32), x.shape[1] // count
        projections = [self._linear(x, f"{name}.{part}") for part in ("query", "key", "value")]
        for span in spans:
            query, key, value, out = (
                each[span].reshape(-1, count, size).transpose(1, 0, 2) for each in (*projections, context)
            )
            scores = ops.scale(ops.matmul(query, key.transpose(0, 2, 1)), size**-0.5)
            _MATMUL.run(out, ops.softmax(scores), value)
        return context

    def _residual(self, x: DeviceArray, update: DeviceArray, name: str) -> DeviceArray:
        return self._normalize(ops.add(x, self._linear(update, f"{name}.dense")), name)

    def _linear(self, x: DeviceArray, name: str, activation: str = "none") -> Any:
        return ops.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], activation)

    def _normalize(self, x: DeviceArray, name: str) -> Any:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return ops.layer_norm(x, weight, bias, self._config["layer_norm_eps"])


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
