"""Finding a model's files, and putting its weights on the device."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

import singe_ptx as sp
from singe_ptx import weights

from .config import Config, read_json
from .model import Layer, Linear, Model

_FLOATS = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
_DTYPES = _FLOATS | {"F8_E4M3": ml_dtypes.float8_e4m3fn, "U8": np.uint8, "I32": np.int32, "I64": np.int64}


def folder_of(model: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    if Path(model).is_dir():
        return Path(model)
    Config.read(Path(hf_hub_download(model, "config.json")))  # refuses a model before its weights are fetched
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    index, tensors = folder / "model.safetensors.index.json", {}
    for file in sorted(set(read_json(index)["weight_map"].values())) if index.exists() else ["model.safetensors"]:
        try:  # the library's own NumPy reader has no fp8
            stored = safetensors.deserialize((folder / file).read_bytes())
        except safetensors.SafetensorError as error:
            raise ValueError(f"{folder / file} is no whole safetensors file: {error}") from None
        for name, each in stored:
            if each["dtype"] not in _DTYPES:
                raise ValueError(f"{name}: the dtype {each['dtype']} is not supported")
            tensors[name] = np.frombuffer(each["data"], _DTYPES[each["dtype"]]).reshape(each["shape"])
    return tensors


class _Loader:
    def __init__(self, config: Config, tensors: dict[str, np.ndarray], quantize: str | None) -> None:
        self._config, self._quantize = config, quantize
        self._modules: defaultdict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for name, tensor in tensors.items():
            module, found, rest = name.partition(".weight.")  # bitsandbytes nests its names
            module, key = (module, f"weight.{rest}") if found else name.rpartition(".")[::2]
            self._modules[module][key] = tensor
        is_f16 = self._stored("model.embed_tokens", config.vocabulary, config.hidden).dtype == np.float16
        self._dtype: Any = np.float16 if is_f16 else ml_dtypes.bfloat16

    def _stored(self, module: str, *shape: int) -> np.ndarray:
        tensor = self._modules[module].get("weight")
        if tensor is None or tensor.shape != shape:
            got = "none" if tensor is None else tensor.shape
            raise ValueError(f"{module}.weight: expected shape {shape}, by config.json; got {got}")
        return tensor

    def _joined(self, tensors: list[np.ndarray]) -> sp.DeviceArray:
        return sp.to_device(np.concatenate(tensors).astype(self._dtype, copy=False))

    def plain(self, module: str, *shape: int) -> sp.DeviceArray:
        return self._joined([self._stored(module, *shape)])

    def linear(self, prefix: str, inputs: int, may_quantize: bool = True, **outputs: int) -> Linear:
        """The named layers as one, since they have the same input."""
        parts = [self._modules[prefix + name] for name in outputs]
        weight: Any
        if (quantization := self._config.quantization) and set(parts[0]) - {"weight", "bias"}:
            weight = weights.concat([weights.from_checkpoint(part, quantization) for part in parts])
        else:
            weight = self._joined([self._stored(prefix + name, count, inputs) for name, count in outputs.items()])
            weight = weights.quantize(weight, self._quantize) if self._quantize and may_quantize else weight
        return Linear(weight, self._joined([part["bias"] for part in parts]) if "bias" in parts[0] else None)

    def layer(self, prefix: str) -> Layer:
        config, attention, mlp = self._config, f"{prefix}self_attn.", f"{prefix}mlp."
        hidden, inner, size = config.hidden, config.inner, config.head_size
        queries, keys = config.heads * size, config.key_heads * size
        return Layer(
            self.plain(f"{prefix}input_layernorm", hidden),
            self.linear(attention, hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            self.linear(attention, queries, o_proj=hidden),
            self.plain(f"{prefix}post_attention_layernorm", hidden),
            self.linear(mlp, hidden, gate_proj=inner, up_proj=inner),
            self.linear(mlp, inner, down_proj=hidden),
            *(self.plain(f"{attention}{each}_norm", size) for each in "qk" if config.has_head_norms),
        )


def load(folder: Path, config: Config, quantize: str | None = None) -> Model:
    """An f32 checkpoint runs in bf16. `quantize` leaves the embedding and the head as they are."""
    if quantize and config.quantization:
        raise ValueError("this checkpoint is quantised already")
    loader = _Loader(config, read_tensors(folder), quantize)
    embedding = loader.plain("model.embed_tokens", config.vocabulary, config.hidden)
    head = Linear(embedding) if config.is_tied else loader.linear("", config.hidden, False, lm_head=config.vocabulary)
    layers = [loader.layer(f"model.layers.{i}.") for i in range(len(config.windows))]
    return Model(config, embedding, layers, loader.plain("model.norm", config.hidden), head)
