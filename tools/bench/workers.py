"""Processes that compile every workload at once, and then take turns to time them."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from .workload import Workload

_PATIENCE_SECONDS = 300


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # which the parent may be unable to unpickle
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


class Workers:
    """A workload is timed by the process that compiled it. One that hangs or faults costs only that process."""

    def __init__(self, count: int) -> None:
        self._start = multiprocessing.get_context("spawn").Pool
        self._pools = [self._start(1) for _ in range(count)]
        self._owners: dict[str, int] = {}

    def warm(self, workloads: Sequence[Workload], function: Callable[[Workload], None]) -> None:
        waiting = iter(workloads)

        def serve(number: int) -> None:
            for workload in waiting:
                self._owners[workload.name] = number
                with suppress(Exception):  # the timed run reports it
                    self.call(function, workload)

        with ThreadPoolExecutor(len(self._pools)) as threads:
            list(threads.map(serve, range(len(self._pools))))

    def call(self, function: Callable[..., Any], workload: Workload, *arguments: Any) -> Any:
        number = self._owners.get(workload.name, 0)
        try:
            return self._pools[number].apply_async(_run, (function, workload, *arguments)).get(_PATIENCE_SECONDS)
        except Exception as error:
            if isinstance(error, multiprocessing.TimeoutError) or "CUDA" in str(error):
                self._pools[number].terminate()
                self._pools[number] = self._start(1)
            raise

    def close(self) -> None:
        for pool in self._pools:
            pool.terminate()
