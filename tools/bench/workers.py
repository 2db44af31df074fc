"""Processes that prepare several workloads at once. While one of them times anything, the others are paused."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

_PATIENCE_SECONDS = 600
_parent: Connection | None = None  # in a worker that shares the GPU at the moment


@contextmanager
def alone() -> Iterator[None]:
    """No other worker runs until this ends."""
    global _parent
    parent, _parent = _parent, None
    if parent:
        parent.send(("pause the others", None))
        parent.recv()
    try:
        yield
    finally:
        _parent = parent
        if parent:
            parent.send(("resume the others", None))


def _serve(parent: Connection) -> None:
    global _parent
    _parent = parent
    while True:
        function, arguments = parent.recv()
        try:
            parent.send(("returned", function(*arguments)))
        except Exception as error:  # which the parent may be unable to unpickle
            parent.send(("raised", f"{type(error).__name__}: {error}"))


class Workers:
    """A call that hangs or faults costs only its own process, which is then replaced."""

    def __init__(self, count: int, preloaded: Sequence[str] = ()) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(list(preloaded))
        self._turn, self._processes = threading.Lock(), set[Any]()
        self._idle: SimpleQueue[tuple[Any, Connection]] = SimpleQueue()
        for _ in range(count):
            self._start()

    def _start(self) -> None:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
        with self._turn:
            process.start()
            self._processes.add(process)
        theirs.close()
        self._idle.put((process, ours))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """In the first process that is free. Threads may call this at once."""
        process, pipe = self._idle.get()
        try:
            pipe.send((function, arguments))
            outcome, value = self._attend(process, pipe)
        except (EOFError, OSError):
            outcome, value = "ended", "it hung, or its process ended"
        if outcome == "ended" or (outcome == "raised" and "CUDA" in value):
            process.kill()
            self._processes.discard(process)
            self._start()
        else:
            self._idle.put((process, pipe))
        if outcome != "returned":
            raise RuntimeError(value)
        return value

    def _attend(self, process: Any, pipe: Connection) -> tuple[str, Any]:
        with ExitStack() as turn:
            while pipe.poll(_PATIENCE_SECONDS):
                message, value = pipe.recv()
                if message == "pause the others":
                    turn.enter_context(self._turn)
                    others = self._processes - {process}
                    turn.callback(_signal, others, signal.SIGCONT)
                    _signal(others, signal.SIGSTOP)
                    pipe.send(None)
                elif message == "resume the others":
                    turn.close()
                else:
                    return message, value
        raise TimeoutError

    def close(self) -> None:
        for process in list(self._processes):
            process.kill()


def _signal(processes: set[Any], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
