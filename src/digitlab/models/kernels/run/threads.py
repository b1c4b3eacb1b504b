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
WORTH_WAKING = 4e6  # what a thread must get in all, to repay waking it
WORTH_WAITING = 4e5  # and in each step, to repay its waiting for the others
LARGE_STEP = 4e8  # with so much for each thread in a step, their waiting never matters
LONG_WORK = 4e9  # about a tenth of a second, and under one even for costly operations
_POLL_SECONDS = 0.1
_NEVER_RAISED = np.zeros(SIGNALS_SIZE, np.uint8)
NO_SIGNALS = _NEVER_RAISED.ctypes.data  # for short work on a single thread

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_pools = threading.local()


def thread_count(work: float, most: int, work_per_step: float = math.inf) -> int:
    wanted = int(min(most, work / WORTH_WAKING, work_per_step / WORTH_WAITING))
    return 1 if wanted < 2 else min(wanted, free_threads())


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Once the event is set, this thread's compiled formulas raise CancelledError.

    Only the main thread gets Ctrl-C, so this is how it passes that on to fits on other threads.
    """
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def run_on_threads(count: int, work: float, share: Callable[[int, int, int], object]) -> None:
    """Call `share(thread, count, the signals' address)` on `count` threads at once."""
    _raise_if_cancelled()
    caller_takes_part = work < LONG_WORK * count
    if count == 1 and caller_takes_part:
        share(0, 1, NO_SIGNALS)
        return
    signals = np.zeros(SIGNALS_SIZE, np.uint8)

    def take_part(thread: int) -> None:
        share(thread, count, signals.ctypes.data)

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
    while True:
        try:
            return future.result(_POLL_SECONDS)
        except TimeoutError:
            _raise_if_cancelled()


def _raise_if_cancelled() -> None:
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError


def _pool() -> ThreadPoolExecutor:
    """Each caller has its own, or a share could be queued behind threads that wait for it."""
    if getattr(_pools, "pid", None) != os.getpid():  # threads do not survive a fork
        _pools.pid, _pools.pool = os.getpid(), ThreadPoolExecutor(1024)
    return _pools.pool
