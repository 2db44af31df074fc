"""A GPU's primary context, which torch, CuPy and JAX share, and the streams in it."""

import statistics
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ...errors import DeviceError
from ..protocol import Enqueue
from . import driver
from .driver import call, cu

_ALREADY = nullcontext()
_TIMED_ROUNDS = 7
_RUNS_PER_ROUND = 10


class Context:
    def __init__(self, ordinal: int) -> None:
        driver.start()
        count = call(cu.cuDeviceGetCount)
        if ordinal >= count:
            raise DeviceError(f"there is no cuda:{ordinal}; this machine has {count} GPU(s)")
        self.ordinal = ordinal
        self.device = call(cu.cuDeviceGet, ordinal)
        self.handle = int(call(cu.cuDevicePrimaryCtxRetain, self.device))
        # Streams are reused, never destroyed: another library may still have the handle of one.
        self._spare_streams: deque[int] = deque()
        self._held: deque[tuple[Any, object]] = deque()

    def attribute(self, name: str) -> int:
        return call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), self.device)

    def current(self) -> AbstractContextManager[None]:
        """Makes this context the thread's, and afterwards leaves the caller's device as it was found."""
        driver.require_usable()
        previous = int(call(cu.cuCtxGetCurrent))
        return _ALREADY if previous == self.handle else self._switched_from(previous)

    @contextmanager
    def _switched_from(self, previous: int) -> Iterator[None]:
        call(cu.cuCtxSetCurrent, self.handle)
        try:
            yield
        finally:
            # To CUDA a thread with no context is on GPU 0, so it may keep that one, and the quick launch with it.
            if previous or self.ordinal:
                call(cu.cuCtxSetCurrent, previous)

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """For calls that have nothing to do with a graph capture in progress, and must not break it."""
        with self.current():
            mode = call(cu.cuThreadExchangeStreamCaptureMode, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                yield
            finally:
                cu.cuThreadExchangeStreamCaptureMode(mode)

    def is_capturing(self, stream: int) -> bool:
        status, state = cu.cuStreamIsCapturing(stream)
        if status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return True
        if status:
            raise driver.failure(status, "cuStreamIsCapturing")
        return state != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE

    def create_stream(self) -> int:
        try:
            return self._spare_streams.popleft()
        except IndexError:
            with self.outside_capture():
                return int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def release_stream(self, stream: int) -> None:
        self._spare_streams.append(stream)

    @contextmanager
    def spare_stream(self) -> Iterator[int]:
        stream = self.create_stream()
        try:
            yield stream
        finally:
            self.release_stream(stream)

    def order(self, stream: int, after: int) -> None:
        if stream == after:
            return
        with self.outside_capture():
            # Work inside a capture cannot be ordered against work outside it; that is for whoever replays it.
            if self.is_capturing(stream) == self.is_capturing(after):
                event = self._event_on(after)
                call(cu.cuStreamWaitEvent, stream, event, 0)
                call(cu.cuEventDestroy, event)

    def hold(self, owners: object, stream: int) -> None:
        with self.outside_capture():
            self.release_finished()
            if not self.is_capturing(stream):
                self._held.append((self._event_on(stream), owners))

    def release_finished(self) -> None:
        while self._held:
            try:
                event, owners = self._held.popleft()
            except IndexError:  # another thread was quicker
                return
            if cu.cuEventQuery(event)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
                self._held.appendleft((event, owners))
                return
            cu.cuEventDestroy(event)

    def capture(self, enqueue: Enqueue) -> Enqueue:
        with self.current(), self.spare_stream() as stream:
            call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            try:
                enqueue(stream)
            finally:
                status, graph = cu.cuStreamEndCapture(stream)
            if status:
                raise driver.failure(status, "capturing a graph")
            try:
                executable = call(cu.cuGraphInstantiate, graph, 0)
            finally:
                cu.cuGraphDestroy(graph)

        def replay(stream: int) -> None:
            with self.current():
                call(cu.cuGraphLaunch, executable, stream)

        weakref.finalize(replay, self._destroy_graph, executable).atexit = False
        return replay

    def time(self, enqueue: Enqueue) -> float:
        def several(stream: int) -> None:
            for _ in range(_RUNS_PER_ROUND):
                enqueue(stream)

        replay, seconds = self.capture(several), []
        with self.current(), self.spare_stream() as stream:
            call(cu.cuCtxSynchronize)
            for _ in range(_TIMED_ROUNDS):
                replay(stream)  # keeps the GPU busy, so that the start event does not time the host
                start = self._event_on(stream, timed=True)
                replay(stream)
                end = self._event_on(stream, timed=True)
                call(cu.cuEventSynchronize, end)
                seconds.append(call(cu.cuEventElapsedTime, start, end) / 1e3 / _RUNS_PER_ROUND)
                call(cu.cuEventDestroy, start)
                call(cu.cuEventDestroy, end)
        return statistics.median(seconds)

    def _event_on(self, stream: int, timed: bool = False) -> Any:
        event = call(cu.cuEventCreate, 0 if timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call(cu.cuEventRecord, event, stream)
        return event

    def _destroy_graph(self, executable: Any) -> None:
        if driver.is_usable():
            cu.cuGraphExecDestroy(executable)
