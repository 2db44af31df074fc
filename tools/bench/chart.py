"""Draws the chart of a run from its JSON. It needs matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

_WIN, _LOSS = "#2f7fb8", "#d9822b"


def draw(results: dict[str, Any], path: Path) -> None:
    rows = [row for row in results["workloads"] if "error" not in row]
    ratios = [row["peer_seconds"] / row["seconds"] for row in rows]
    with pyplot.rc_context({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": ""}):
        figure, axes = pyplot.subplots(figsize=(9, 0.9 + 0.16 * len(rows)), layout="constrained")
        colors = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
        bars = axes.barh([row["name"] for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colors)
        axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios], padding=2)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.5, max(ratios) * 1.5), ylim=(len(rows) - 0.4, -0.6))
        axes.set_xticks([tick for tick in (1, 2, 4, 8, 16, 32) if tick < max(ratios) * 1.5])
        axes.xaxis.set(major_formatter=ticker.StrMethodFormatter("{x:g}x"), minor_locator=ticker.NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"Speed relative to the peer, mostly PyTorch {results['torch']}, on an {results['card']}")
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that tools.bench wrote")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.results.read_text()), options.picture)


if __name__ == "__main__":
    main()
