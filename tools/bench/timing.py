"""The method: CUDA-graph replays timed with events, the sides taking turns, over input sets that exceed the L2."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from .workers import alone
from .workload import Case, Workload

ROUNDS = 41  # a third of a second, in which the clock settles under the card's power limit
_HEAT_ROUNDS = 3
_REPLAY_SECONDS = 2e-3  # a graph repeats its calls until it takes about this long
_MAX_CALLS = 256
_CACHE_MULTIPLE = 4  # with less, eviction hints could keep a useful part of the inputs in the L2
_KEPT_BYTES = 2**30  # by a process that waits for its turn
_QUIET_SECONDS, _QUIET_TRIES = 3e-4, 50

Calls = Sequence[Callable[[], Any]]


class Result(NamedTuple):
    seconds: float
    peer_seconds: float
    score: float
    peer: str


@cache
def _set_up() -> None:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from triton import testing

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
    torch._inductor.config.compile_threads = 1

    # Peers that choose a kernel by timing it must have the GPU to themselves then.
    def time_for_triton(call: Callable[[], Any], bench: Any = testing.do_bench, **options: Any) -> Any:
        call()  # compiles it
        return on_a_quiet_gpu()(bench)(call, **options | {"warmup": 2, "rep": 10})

    testing.do_bench = time_for_triton
    CachingAutotuner.benchmark_all_configs = on_a_quiet_gpu()(CachingAutotuner.benchmark_all_configs)


@contextmanager
def on_a_quiet_gpu() -> Iterator[None]:
    """Other workers are paused, and what they had queued has run: until then, short launches wait behind it."""

    def wait() -> float:
        started = time.perf_counter()
        torch.cuda._sleep(1)
        torch.cuda.current_stream().synchronize()
        return time.perf_counter() - started

    torch.cuda.synchronize()
    with alone():
        for _ in range(_QUIET_TRIES):
            if max(wait() for _ in range(20)) < _QUIET_SECONDS:
                break
        yield


def _checked(workload: Workload) -> tuple[Case, list[str]]:
    """A first case, and the names of the rivals that are installed."""
    _set_up()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    case, installed = workload.make(), []
    for name, rival in case.rivals.items():
        with suppress(ImportError):
            _run_ours(case)
            case.check(rival())
            installed.append(name)
    _run_ours(case)
    case.check(case.peer())
    return case, installed


def _free_memory() -> None:
    if torch.cuda.memory_reserved() > _KEPT_BYTES:
        gc.collect()
        torch.cuda.empty_cache()


def show_to_profiler(workload: Workload) -> None:
    """Runs each side once while profiling is on, and nothing else."""
    torch.backends.cudnn.benchmark = True
    case, _ = _checked(workload)
    with torch.cuda.profiler.profile():
        _run_ours(case)
        case.peer()
        torch.cuda.synchronize()


def measure(workload: Workload, rounds: int = ROUNDS, has_convolutions: bool = False) -> Result:
    try:
        return _measure(workload, rounds, has_convolutions)
    finally:
        _free_memory()


def _measure(workload: Workload, rounds: int, has_convolutions: bool) -> Result:
    torch.backends.cudnn.benchmark = False
    if has_convolutions:  # cuDNN keeps a thread's first choice, which must not be made beside other workers
        with ThreadPoolExecutor(1) as thread:
            sides = thread.submit(_sides, workload).result()
    else:
        sides = _sides(workload)
    torch.backends.cudnn.benchmark = True
    with torch.no_grad(), on_a_quiet_gpu():
        return _race(*sides, workload.against_copy, rounds)


def _sides(workload: Workload) -> tuple[Calls, dict[str, Calls], int]:
    """Our calls and each peer's, which have all run once, and the bytes that one moves."""
    first, rivals = _checked(workload)
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    cases = [
        first,
        *(workload.make() for _ in range(min(_CACHE_MULTIPLE * cache_bytes // first.nbytes, _MAX_CALLS - 1))),
    ]
    ours: Calls = [partial(_run_ours, case) for case in cases]
    peers: dict[str, Calls] = {workload.peer: [case.peer for case in cases]}
    peers |= {name: [case.rivals[name] for case in cases] for name in rivals}
    for calls in ours, *peers.values():
        for call in calls[1:]:
            call()
    return ours, peers, first.nbytes


def _race(ours: Calls, peers: dict[str, Calls], nbytes: int, against_copy: bool, rounds: int) -> Result:
    # Sides that take turns share a clock, so the fastest peer is found first, and then raced alone.
    name, *rivals = peers
    if rivals:
        _, name = min(zip(take_turns(*peers.values(), rounds=_HEAT_ROUNDS), peers, strict=True))
    seconds, peer_seconds = take_turns(ours, peers[name], rounds=rounds)
    score = nbytes / seconds / copy_bytes_per_second() if against_copy else peer_seconds / seconds
    return Result(seconds, peer_seconds, score, name.partition(" #")[0])


@cache
def copy_bytes_per_second() -> float:
    source = torch.randn(2**28, device="cuda")
    copy = torch.empty_like(source)
    return 2 * source.nbytes / take_turns([partial(torch.mul, source, 1, out=copy)])[0]


def take_turns(*sides: Calls, rounds: int = ROUNDS) -> list[float]:
    """For each side, the median seconds of one of its calls."""
    graphs = []
    for calls in sides:
        graph = _captured(calls)
        repeats = min(int(_REPLAY_SECONDS / _seconds(graph)), _MAX_CALLS // len(calls))
        graphs.append((_captured([*calls] * repeats), len(calls) * repeats) if repeats > 1 else (graph, len(calls)))
    seen = [[_seconds(graph) / count for graph, count in graphs] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*seen, strict=True)]


def _run_ours(case: Case) -> None:
    stream = torch.cuda.current_stream().cuda_stream
    for launch in case.ours:
        launch.run(stream)


@cache
def _side_stream() -> Any:
    return torch.cuda.Stream()


def _captured(calls: Calls) -> Any:
    """Each call's result is kept until its next turn. A peer would otherwise write to one buffer, which stays in L2."""
    graph, results = torch.cuda.CUDAGraph(), {}
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream()):
        for call in dict.fromkeys(calls):  # libraries set up for a stream when they first run on it
            call()
        graph.capture_begin()
        try:
            for call in calls:
                results[call] = call()
        finally:
            graph.capture_end()
    torch.cuda.synchronize()
    return graph


def _seconds(graph: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # keeps the GPU busy, so that the start event does not time the host
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3
