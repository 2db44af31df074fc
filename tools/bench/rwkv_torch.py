"""A decoding step of RWKV-7 in plain PyTorch: the peer of tools/examples/rwkv.py."""

from typing import Any

import torch
from torch.nn import functional

from ..examples.rwkv_checkpoint import Sizes


class TorchDecoder:
    """`tensors` are a checkpoint's, in one 16-bit dtype. `state` is in our layout, and is copied into a natural one."""

    def __init__(self, sizes: Sizes, tensors: dict[str, Any], state: Any, tokens: Any) -> None:
        self._tensors, self._size, self._tokens = tensors, sizes.head_size, tokens.long()
        self._blocks = []
        for layer, rows in enumerate(state):
            prefix = f"blocks.{layer}."
            block = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            block["att.x"] = torch.stack([block[f"att.x_{plane}"] for plane in "rwkvag"])[:, None]
            block["att.last"], block["ffn.last"] = (rows[:, row].to(block["att.x"].dtype, copy=True) for row in (0, -1))
            matrices = rows[:, 1:-1].unflatten(2, (-1, self._size)).transpose(1, 2)
            block["matrix"] = matrices.clone(memory_format=torch.contiguous_format).flatten(0, 1)
            self._blocks.append(block)

    def step(self) -> Any:
        """Returns the logits, and makes the likeliest tokens the next step's."""
        residual = _norm(self._tensors, "blocks.0.ln0", functional.embedding(self._tokens, self._tensors["emb.weight"]))
        first_v = None
        for block in self._blocks:
            mixed, first_v = self._time_mix(block, _norm(block, "ln1", residual), first_v)
            residual = residual.addmm(mixed, block["att.output.weight"].T)
            y = _norm(block, "ln2", residual)
            hidden = functional.linear(y.lerp(block["ffn.last"], block["ffn.x_k"]), block["ffn.key.weight"])
            block["ffn.last"].copy_(y)
            residual = residual.addmm(hidden.relu().square(), block["ffn.value.weight"].T)
        logits = functional.linear(_norm(self._tensors, "ln_out", residual), self._tensors["head.weight"])
        torch.argmax(logits, -1, out=self._tokens)
        return logits

    def _time_mix(self, block: dict[str, Any], y: Any, first_v: Any) -> tuple[Any, Any]:
        y_r, y_w, y_k, y_v, y_a, y_g = y.lerp(block["att.last"], block["att.x"])
        block["att.last"].copy_(y)
        r = functional.linear(y_r, block["att.receptance.weight"])
        k = functional.linear(y_k, block["att.key.weight"])
        v = functional.linear(y_v, block["att.value.weight"])
        w = block["att.w0"].addmm((y_w @ block["att.w1"]).tanh(), block["att.w2"])
        a = block["att.a0"].addmm(y_a @ block["att.a1"], block["att.a2"]).sigmoid()
        gate = (y_g @ block["att.g1"]).sigmoid() @ block["att.g2"]
        kappa = functional.normalize((k * block["att.k_k"]).view(-1, self._size), dim=-1).view_as(k)
        k = k.lerp(k * a, block["att.k_a"])
        if first_v is None:
            first_v = v
        else:
            v = v.lerp(first_v, block["att.v0"].addmm(y_v @ block["att.v1"], block["att.v2"]).sigmoid())

        # One row vector, or column vector, for each sequence and head.
        rows = torch.stack([r, w, k, v, a * kappa, kappa]).float().view(6, -1, 1, self._size)
        matrix, columns = block["matrix"], rows.mT
        erased = rows[5] @ matrix
        matrix.mul_((columns[1].sigmoid() * -0.6065306597).exp())
        matrix.addcmul_(columns[4], erased, value=-1).addcmul_(columns[2], rows[3])
        x = (rows[0] @ matrix).to(y.dtype).view_as(y)

        heads = (len(y), -1, self._size)
        x = functional.group_norm(x, len(block["att.r_k"]), block["att.ln_x.weight"], block["att.ln_x.bias"], 64e-5)
        bonus = ((r * k).view(heads) * block["att.r_k"]).sum(-1, keepdim=True)
        return x.view(heads).addcmul(bonus, v.view(heads)).view_as(y) * gate, first_v


def _norm(tensors: dict[str, Any], name: str, x: Any) -> Any:
    return functional.layer_norm(x, x.shape[-1:], tensors[f"{name}.weight"], tensors[f"{name}.bias"])
