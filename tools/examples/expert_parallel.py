"""A mixture-of-experts layer whose experts are spread over ranks: NCCL with a GPU for each, or gloo on the emulator.

    torchrun --standalone --nproc-per-node 2 -m tools.examples.expert_parallel

Each rank routes its own tokens, and sends every assignment to the rank that holds its expert. That rank runs its
experts and sends the results back. Rank 0 then compares the whole output with that of one rank holding them all.
"""

import argparse
import os
import sys
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from singe_ptx import ops


class Weights(NamedTuple):
    router: Any  # [experts, hidden]
    up: Any  # [experts, width, hidden]
    down: Any  # [experts, hidden, width]


def route(tokens: Any, router: Any, top_k: int) -> tuple[Any, Any]:
    return ops.topk(ops.softmax(ops.matmul(tokens, router.T)), top_k, renormalize=True)


def run_experts(rows: Any, experts: Any, up: Any, down: Any) -> Any:
    """Each row goes through the one expert that is named for it."""
    return ops.moe_linear(ops.silu(ops.moe_linear(rows, up, experts[:, None])), down, experts[:, None])[:, 0]


def combine(results: Any, gates: Any) -> Any:
    return ops.sum(ops.mul(results.reshape(*gates.shape, -1).float(), gates[:, :, None]), 1)


def on_one_rank(tokens: Any, weights: Weights, top_k: int) -> Any:
    gates, experts = route(tokens, weights.router, top_k)
    return combine(run_experts(tokens.repeat_interleave(top_k, 0), experts.flatten(), weights.up, weights.down), gates)


def exchange(rows: Any, sent: list[int], received: list[int]) -> Any:
    result = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(result, rows.contiguous(), received, sent)
    return result


def over_ranks(tokens: Any, weights: Weights, top_k: int) -> Any:
    """`tokens`, and the experts in `weights`, are this rank's share."""
    ranks, held = dist.get_world_size(), len(weights.up)
    gates, experts = route(tokens, weights.router, top_k)
    experts, order = experts.flatten().sort(stable=True)
    counts = torch.bincount(experts // held, minlength=ranks)
    sent, received = counts.tolist(), exchange(counts, [1] * ranks, [1] * ranks).tolist()
    rows, local = exchange(tokens[order // top_k], sent, received), exchange(experts % held, sent, received)
    results = exchange(run_experts(rows, local, weights.up, weights.down), received, sent)
    return combine(results[order.argsort()], gates)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"tokens": 8, "experts": 4, "top-k": 2, "hidden": 64, "width": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if min(vars(options).values()) < 1 or options.tokens % ranks or options.experts % ranks:
        parser.error(f"sizes must be positive, and --tokens and --experts multiples of the {ranks} ranks")

    has_gpus = os.environ.get("SINGE_PTX_DEVICE") != "emulator" and torch.cuda.device_count() >= int(
        os.environ["LOCAL_WORLD_SIZE"]
    )
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        os.environ["SINGE_PTX_DEVICE"] = "emulator"
    dist.init_process_group("nccl" if has_gpus else "gloo")

    def random(*shape: int) -> Any:
        return (torch.randn(shape) / shape[-1] ** 0.5).to("cuda" if has_gpus else "cpu", torch.bfloat16)

    torch.manual_seed(0)  # the same on every rank
    count, hidden, width = options.experts, options.hidden, options.width
    weights = Weights(random(count, hidden), random(count, width, hidden), random(count, hidden, width))
    tokens = random(options.tokens, hidden) * hidden**0.5
    share = Weights(weights.router, weights.up.chunk(ranks)[rank], weights.down.chunk(ranks)[rank])
    own = over_ranks(tokens.chunk(ranks)[rank], share, options.top_k)
    parts = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(parts, own)
    backend = dist.get_backend()
    dist.destroy_process_group()
    if rank:
        return 0
    whole = on_one_rank(tokens, weights, options.top_k)
    difference = ((torch.cat(parts) - whole).abs().max() / whole.abs().max()).item()
    print(
        f"{ranks} rank(s) over {backend}: the largest difference from one rank is {difference:.2g} of the largest value"
    )
    return int(not difference <= 2**-7)  # other shapes may be summed in another order, and so rounded otherwise


if __name__ == "__main__":
    sys.exit(main())
