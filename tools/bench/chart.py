"""Draws the chart of a run from its JSON. It needs matplotlib."""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

from .report import by_family, ratio

_WIN, _LOSS = "#2f7fb8", "#d9822b"


def draw(results: dict[str, Any], path: Path) -> None:
    """A dot for each workload whose peer is not ourselves."""
    rows = [row for row in results["workloads"] if "error" not in row and not row["peer"].startswith("our")]
    families, widest = dict(by_family(rows)), max(map(ratio, rows)) * 1.1
    with pyplot.rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": ""}):
        figure, axes = pyplot.subplots(figsize=(10, 0.9 + 0.42 * len(families)), layout="constrained")
        for line, members in enumerate(families.values()):
            ratios = list(map(ratio, members))
            heights = [line + 0.13 * ((number + 2) % 5 - 2) for number in range(len(ratios))]
            axes.scatter(ratios, heights, 16, [_WIN if each >= 1 else _LOSS for each in ratios], linewidths=0)
            axes.axhspan(line - 0.5, line + 0.5, color="0.96" if line % 2 else "white", zorder=0)
        labels = [f"{title}\n{_peers(members)}" for title, members in families.items()]
        axes.set_yticks(range(len(labels)), labels)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(min(*map(ratio, rows), 1) / 1.1, widest), ylim=(len(families) - 0.5, -0.5))
        axes.set_xticks([tick for tick in (0.75, 1, 1.5, 2, 3, 4, 8, 16, 32) if tick < widest])
        axes.xaxis.set(major_formatter=ticker.StrMethodFormatter("{x:g}x"), minor_locator=ticker.NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"Speed relative to the fastest peer, on an {results['card']}")
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _peers(rows: list[dict[str, Any]]) -> str:
    commonest = Counter(row["peer"].partition(",")[0] for row in rows).most_common(2)
    return f"({', '.join(name for name, _ in commonest)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON that tools.bench wrote")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.results.read_text()), options.picture)


if __name__ == "__main__":
    main()
