"""The results as Markdown tables. They need no GPU, only the JSON of a run."""

import statistics
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]

_TITLES = {
    "decoder": "Four decoder layers",
    "moe_layer": "MoE layers",
    "attention": "Attention",
    "linear": "Linear layers",
    "weights": "4-bit checkpoints",
    "fp8": "fp8 and even groups",
    "decoder_parts": "Between the products, and sampling",
    "conv": "Convolutions",
    "rwkv": "RWKV",
    "gemm": "Dense products",
    "moe": "Grouped and routed products",
    "quant": "Our int8 and NF4",
    "rows": "Norms and reductions",
    "pointwise": "Pointwise",
    "tutorial": "The tutorial's kernels",
}


def score_text(row: Row, value: float | None) -> str:
    return "" if value is None else f"{value:.0%}" if row["against_copy"] else f"{value:.2f}x"


def tables(results: dict[str, Any]) -> str:
    parts = (
        _models(results.get("models", [])),
        _workloads(results["workloads"]),
        _sweep(results["sweep"]),
        _host(results["host"]),
    )
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in parts)))


def _models(rows: list[Row]) -> Iterator[str]:
    if rows:
        yield "| Model | Batch | Tokens a second | Share of the memory's peak | Of a copy |\n|---|--:|--:|--:|--:|"
    for row in rows:
        shares = " | ".join(f"{row['bytes_per_second'] / row[limit]:.0%}" for limit in ("peak", "copy"))
        yield f"| {row['name']} | {row['batch']} | {row['tokens_per_second']:,.0f} | {shares} |"


def by_family(rows: list[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Under their titles, whole layers first."""
    for family in dict.fromkeys([*_TITLES, *(row["family"] for row in rows)]):
        if members := [row for row in rows if row["family"] == family]:
            yield _TITLES.get(family, family), members


def ratio(row: Row) -> float:
    return float(row["peer_seconds"] / row["seconds"])


def _workloads(rows: list[Row]) -> Iterator[str]:
    if rows:
        yield "| Workload | Peer | Peer, us | Ours, us | Ratio | Share of a copy |\n|---|---|--:|--:|--:|--:|"
    for title, members in by_family(rows):
        yield f"| **{title}** | | | | | |"
        for row in members:
            if "error" in row:
                yield f"| {row['name']} | {row['peer']} | | | failed | |"
                continue
            times = f"{row['peer_seconds'] * 1e6:.1f} | {row['seconds'] * 1e6:.1f}"
            share = f"{row['score']:.0%} " if row["against_copy"] else ""
            yield f"| {row['name']} | {row['peer']} | {times} | {ratio(row):.2f}x | {share}|"


def _sweep(rows: list[Row]) -> Iterator[str]:
    if rows:
        yield "| Sweep | Shapes | Geometric mean | Below 0.9x | Worst |\n|---|--:|--:|--:|---|"
    for title, members in by_family([row for row in rows if "error" not in row]):
        ratios, worst = list(map(ratio, members)), min(members, key=ratio)
        counts = f"{len(ratios)} | {statistics.geometric_mean(ratios):.2f}x | {sum(each < 0.9 for each in ratios)}"
        yield f"| {title} | {counts} | {ratio(worst):.2f}x, {worst['name']} |"


def _host(costs: dict[str, float]) -> Iterator[str]:
    if costs:
        yield "| Host cost | Time |\n|---|--:|"
    for name, seconds in costs.items():
        yield f"| {name} | {seconds:.2f} s |" if seconds > 0.05 else f"| {name} | {seconds * 1e6:.1f} us |"
