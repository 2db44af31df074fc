"""The results as Markdown tables. They need no GPU, only the JSON of a run."""

import statistics
from collections.abc import Iterator
from itertools import groupby
from typing import Any

Row = dict[str, Any]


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


def _workloads(rows: list[Row]) -> Iterator[str]:
    if rows:
        yield "| Workload | Peer | Peer, us | Ours, us | Score | Floor | Target |\n|---|---|--:|--:|--:|--:|--:|"
    for row in rows:
        if "error" in row:
            yield f"| {row['name']} | {row['peer']} | | | failed | | |"
            continue
        score, floor, target = (score_text(row, row[key]) for key in ("score", "floor", "target"))
        score = f"**{score}, below the floor**" if row["score"] < (row["floor"] or 0) else score
        times = f"{row['peer_seconds'] * 1e6:.1f} | {row['seconds'] * 1e6:.1f}"
        yield f"| {row['name']} | {row['peer']} | {times} | {score} | {floor} | {target} |"


def _sweep(rows: list[Row]) -> Iterator[str]:
    if rows:
        yield "| Sweep | Shapes | Geometric mean | Below 0.7x | Worst |\n|---|--:|--:|--:|---|"
    for family, members in groupby(rows, lambda row: row["family"]):
        ratios = {row["name"]: row["peer_seconds"] / row["seconds"] for row in members if "error" not in row}
        if ratios:
            worst, slow = min(ratios, key=ratios.__getitem__), sum(ratio < 0.7 for ratio in ratios.values())
            mean = statistics.geometric_mean(ratios.values())
            yield f"| {family} | {len(ratios)} | {mean:.2f}x | {slow} | {ratios[worst]:.2f}x, {worst} |"


def _host(costs: dict[str, float]) -> Iterator[str]:
    if costs:
        yield "| Host cost | Time |\n|---|--:|"
    for name, seconds in costs.items():
        yield f"| {name} | {seconds:.2f} s |" if seconds > 0.05 else f"| {name} | {seconds * 1e6:.1f} us |"
