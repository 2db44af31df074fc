"""The benchmark's processes, which need no GPU."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tools.bench.workers import Workers, alone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def becomes(pid, is_stopped):
    """A signal takes a moment to arrive."""
    for _ in range(2000):
        if (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T") == is_stopped:
            return True
        time.sleep(0.01)
    return False


def sees_the_other_stop_and_go(pids):
    (other,) = pids - {os.getpid()}
    with alone(), alone():
        stopped = becomes(other, True)
    return stopped, becomes(other, False)


def ends_alone():
    with alone():
        os._exit(1)


def test_the_others_are_paused_while_one_is_alone():
    with closing(Workers(2)) as workers:
        pids = {workers.call(os.getpid) for _ in range(2)}
        assert workers.call(sees_the_other_stop_and_go, pids) == (True, True)


def test_a_failure_costs_only_its_own_call():
    with closing(Workers(2)) as workers, ThreadPoolExecutor(2) as threads:
        with pytest.raises(RuntimeError, match="its process ended"):
            workers.call(ends_alone)
        with pytest.raises(RuntimeError, match="ValueError"):
            workers.call(int, "no number")
        assert list(threads.map(lambda each: workers.call(abs, each), range(-4, 0))) == [4, 3, 2, 1]
