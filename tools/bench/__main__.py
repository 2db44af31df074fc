"""Times the kernels beside their peers, prints a table and writes JSON. It needs a GPU and PyTorch built for CUDA."""

import argparse
import importlib.util
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import singe_ptx as sp

from .report import Row, score_text, tables


def _chosen(table: str, patterns: list[str]) -> list[tuple[str, Any]]:
    from .workloads import by_family

    return [(family, each) for family, each in by_family(table) if _matches(patterns, family, each.name)]


def _warm_share(patterns: list[str], sweeps: bool, share: int, shares: int) -> None:
    from .timing import warm

    chosen = _chosen("WORKLOADS", patterns) + (_chosen("SWEEP", patterns) if sweeps else [])
    for _, workload in chosen[share::shares]:
        with suppress(Exception):  # the timed run reports it
            warm(workload)


def _warm(patterns: list[str], sweeps: bool, jobs: int) -> None:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_warm_share, patterns, sweeps, shares=jobs), range(jobs)))


def _rows(table: str, patterns: list[str], rounds: int) -> list[Row]:
    from .timing import measure

    chosen, rows = _chosen(table, patterns), []
    for number, (family, workload) in enumerate(chosen, 1):
        row: Row = {"family": family, **{key: value for key, value in vars(workload).items() if key != "make"}}
        try:
            row |= measure(workload, rounds)._asdict()
            outcome = (
                f"{row['seconds'] * 1e6:.1f} us to {row['peer_seconds'] * 1e6:.1f}: {score_text(row, row['score'])}"
            )
        except Exception as error:  # one broken workload must not cost the rest of the run
            row["error"] = outcome = f"{type(error).__name__}: {error}"[:500]
        print(f"[{number}/{len(chosen)}] {workload.name}: {outcome}", file=sys.stderr, flush=True)
        rows.append(row)
    return rows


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
    parser.add_argument("--rounds", type=int, default=61, help="turns that each side takes (default: 61)")
    parser.add_argument("--jobs", type=int, default=0, help="processes that first compile every side, in parallel")
    options = parser.parse_args(arguments)
    if not importlib.util.find_spec("torch") or not importlib.import_module("torch").cuda.is_available():
        parser.error("this needs an NVIDIA GPU, and PyTorch built for CUDA as the peer")
    if options.profile:
        return 0 if _profile(options.patterns, options.sweep) else parser.error("no workload has such a name")

    from singe_ptx.devices.cuda import driver

    from .host import host_costs
    from .models import whole_models

    if options.jobs:
        _warm(options.patterns, options.sweep, options.jobs)
    results: dict[str, Any] = {
        "card": sp.get_device("cuda").name,
        "driver": f"CUDA {'.'.join(map(str, driver.version()))}",
        "torch": sys.modules["torch"].__version__,
        "host": host_costs() if not options.patterns or "host" in options.patterns else {},
        "models": list(whole_models()) if not options.patterns or "models" in options.patterns else [],
        "workloads": _rows("WORKLOADS", options.patterns, options.rounds),
        "sweep": _rows("SWEEP", options.patterns, options.rounds) if options.sweep else [],
    }
    if not (results["host"] or results["models"] or results["workloads"] or results["sweep"]):
        parser.error("no workload has such a name")
    options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(f"{results['card']}, {results['driver']}, PyTorch {results['torch']}\n\n{tables(results)}")
    return int(any("error" in row for row in results["workloads"] + results["sweep"]))


if __name__ == "__main__":
    sys.exit(main())
