"""Running native code on several threads, in a way that Ctrl-C can stop.

Python cannot handle Ctrl-C while its thread is in native code. So long work is left wholly to a
thread pool while the caller waits. An interrupted caller raises the stop signal, which the runner
looks at between small pieces of work.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from digitlab.core.machine import threads as free_threads
from digitlab.models.kernels.program_layout import SIGNALS_SIZE, STOP

# Work is counted in multiply-adds.
WORTH_WAKING = 4e6  # the least work for a thread that repays waking it
WORTH_WAITING = 4e5  # the least work for a thread in each step that repays its waiting
LARGE_STEP = 4e8  # with this much for each thread in a step, waiting never matters
LONG_WORK = 4e9  # Ctrl-C may wait for this much: about 0.1 s, and under 1 s at the worst
_POLL_SECONDS = 0.1
_NEVER_RAISED = np.zeros(SIGNALS_SIZE, np.uint8)
NO_SIGNALS = _NEVER_RAISED.ctypes.data  # for short work on a single thread

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_pools = threading.local()


def thread_count(work: float, most: int, work_per_step: float = math.inf) -> int:
    """How many threads to use for this much work, up to `most` and to the cores that are free."""
    wanted = int(min(most, work / WORTH_WAKING, work_per_step / WORTH_WAITING))
    return 1 if wanted < 2 else min(wanted, free_threads())


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Within this block, compiled formulas raise CancelledError once the event is set.

    Only the main thread gets Ctrl-C, so this is how it stops fits that run on other threads.
    """
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def run_on_threads(count: int, work: float, run_part: Callable[[int, int, int], object]) -> None:
    """Call `run_part(thread, count, address of the signals)` on `count` threads, and wait.

    `work` is the total in multiply-adds. If it is short, the caller is one of those threads.
    """
    _raise_if_cancelled()
    caller_takes_part = work < LONG_WORK * count
    if count == 1 and caller_takes_part:
        run_part(0, 1, NO_SIGNALS)
        return
    signals = np.zeros(SIGNALS_SIZE, np.uint8)

    def take_part(thread: int) -> None:
        run_part(thread, count, signals.ctypes.data)

    futures: list[Future[None]] = []
    try:
        for thread in range(1 if caller_takes_part else 0, count):
            futures.append(_pool().submit(take_part, thread))
        if caller_takes_part:
            take_part(0)
        for future in futures:
            _await(future)
    except BaseException:
        signals[STOP] = 1
        wait(futures)  # so that nothing writes to the matrices once the caller has moved on
        raise


def _await(future: Future[None]) -> None:
    """Wait for a thread's part, in a way that Ctrl-C and `cancelled_by` can interrupt."""
    while True:
        try:
            return future.result(_POLL_SECONDS)
        except TimeoutError:
            _raise_if_cancelled()


def _raise_if_cancelled() -> None:
    event = _cancelled.get()
    if event and event.is_set():
        raise CancelledError


def _pool() -> ThreadPoolExecutor:
    """The calling thread's own thread pool.

    In a shared pool, a part could be queued behind the threads that are waiting for it.
    """
    if getattr(_pools, "pid", None) != os.getpid():  # threads do not survive a fork
        _pools.pid, _pools.pool = os.getpid(), ThreadPoolExecutor(1024)
    return _pools.pool
