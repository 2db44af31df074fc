"""Times the kernels beside their peers, prints a table and writes JSON. It needs a GPU and PyTorch built for CUDA."""

import argparse
import importlib.util
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import singe_ptx as sp

from .report import Row, score_text, tables

_SWEEP_SHARE = 6  # a sweep's shape takes this many times fewer turns
_TRIES = 4  # where other workers hold the memory that a workload needs
_PRELOADED = "tools.bench.timing", "singe_ptx.ops"  # once, for every worker


def _chosen(table: str, patterns: list[str]) -> list[tuple[str, Any]]:
    from .workloads import by_family

    return [(family, each) for family, each in by_family(table) if _matches(patterns, family, each.name)]


def _rows(patterns: list[str], sweeps: bool, rounds: int, jobs: int) -> Iterator[tuple[str, Row]]:
    """Each with the name of its table in the results."""
    from .timing import measure
    from .workers import Workers

    chosen = [("workloads", *each, rounds) for each in _chosen("WORKLOADS", patterns)]
    chosen += [("sweep", *each, rounds // _SWEEP_SHARE + 1) for each in _chosen("SWEEP", patterns) if sweeps]
    if not chosen:
        return

    def measured(table: str, family: str, workload: Any, turns: int) -> tuple[str, Row]:
        row: Row = {"family": family, **{key: value for key, value in vars(workload).items() if key != "make"}}
        for tries_left in reversed(range(_TRIES)):
            try:
                row |= workers.call(measure, workload, turns, family == "conv")._asdict()
                break
            except RuntimeError as error:  # one broken workload must not cost the rest of the run
                if not (tries_left and "memory" in str(error).lower()):
                    row["error"] = str(error)[:500]
                    break
        print(f"{workload.name}: {_outcome(row)}", file=sys.stderr, flush=True)
        return table, row

    with closing(Workers(jobs, _PRELOADED)) as workers, ThreadPoolExecutor(jobs) as threads:
        yield from threads.map(measured, *zip(*chosen, strict=True))


def _outcome(row: Row) -> str:
    if "error" in row:
        return row["error"]
    times = f"{row['seconds'] * 1e6:.1f} us to {row['peer_seconds'] * 1e6:.1f} of {row['peer']}"
    miss = f", below the floor of {score_text(row, row['floor'])}" if row["score"] < (row["floor"] or 0) else ""
    return f"{times}: {score_text(row, row['score'])}{miss}"


def _matches(patterns: list[str], family: str, name: str) -> bool:
    from .workloads import FAMILIES

    return not patterns or any(
        pattern == family if pattern in (*FAMILIES, "host", "models") else fnmatch(name, f"*{pattern}*")
        for pattern in patterns
    )


def _profile(patterns: list[str], sweeps: bool) -> int:
    from .timing import show_to_profiler

    chosen = _chosen("WORKLOADS", patterns) + (_chosen("SWEEP", patterns) if sweeps else [])
    for _, workload in chosen:
        print(workload.name, file=sys.stderr, flush=True)
        show_to_profiler(workload)
    return len(chosen)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        help="families (such as gemm, host or models) or parts of workloads' names, with * as a wildcard",
    )
    parser.add_argument("--sweep", action="store_true", help="also time each family's seeded random shapes")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), help="where to write (default: bench.json)")
    parser.add_argument("--profile", action="store_true", help="time nothing, and run each side once for a profiler")
    parser.add_argument("--rounds", type=int, default=41, help="turns that each side takes (default: 41)")
    parser.add_argument("--jobs", type=int, default=1, help="processes that prepare workloads at once")
    options = parser.parse_args(arguments)
    if not importlib.util.find_spec("torch") or not importlib.import_module("torch").cuda.is_available():
        parser.error("this needs an NVIDIA GPU, and PyTorch built for CUDA as the peer")
    if options.profile:
        return 0 if _profile(options.patterns, options.sweep) else parser.error("no workload has such a name")

    from singe_ptx.devices.cuda import driver

    from .host import host_costs
    from .models import whole_models

    results: dict[str, Any] = {
        "card": sp.get_device("cuda").name,
        "driver": f"CUDA {'.'.join(map(str, driver.version()))}",
        "torch": sys.modules["torch"].__version__,
        "host": {},
        "models": [],
        "workloads": [],
        "sweep": [],
    }

    def save() -> None:
        options.json.write_text(json.dumps(results, indent=1) + "\n")

    for table, row in _rows(options.patterns, options.sweep, options.rounds, max(options.jobs, 1)):
        results[table].append(row)
        save()
    for table, measure in ("models", whole_models), ("host", host_costs):
        if not options.patterns or table in options.patterns:
            results[table] = measure()
            save()
    if not (results["host"] or results["models"] or results["workloads"] or results["sweep"]):
        parser.error("no workload has such a name")
    print(f"{results['card']}, {results['driver']}, PyTorch {results['torch']}\n\n{tables(results)}")
    return int(any("error" in row for row in results["workloads"] + results["sweep"]))


if __name__ == "__main__":
    sys.exit(main())
