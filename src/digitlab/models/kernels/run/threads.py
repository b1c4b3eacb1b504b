"""Running native code on several threads, in a way that Ctrl-C can stop.

Python cannot handle Ctrl-C while its thread is in native code. So long work is left wholly to
worker threads while the caller waits. An interrupted caller raises the stop signal, which the
runner looks at between small pieces of work.
"""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from queue import Empty, SimpleQueue

import numpy as np

from digitlab.core.machine import threads as free_threads
from digitlab.models.kernels.program_layout import SIGNALS_SIZE, STOP

Outcomes = SimpleQueue[BaseException | None]  # for each finished task, what it raised, or None
Task = tuple[Callable[[], None], Outcomes]  # a function to call, and where to report its outcome

# Work is counted in multiply-adds.
WORTH_WAKING = 4e6  # the least work for a thread that repays waking it
WORTH_WAITING = 4e5  # the least work for a thread in each step that repays its waiting
LARGE_STEP = 8e8  # a step of this much is never tried on one thread: the trial would cost too much
LONG_WORK = 4e9  # Ctrl-C may wait for this much: about 0.1 s, and under 1 s at the worst
_POLL_SECONDS = 0.1
_NEVER_RAISED = np.zeros(SIGNALS_SIZE, np.uint8)
NO_SIGNALS = _NEVER_RAISED.ctypes.data  # for short work on a single thread

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_of_caller = threading.local()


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

    parts = range(1 if caller_takes_part else 0, count)
    workers, outcomes = _workers(len(parts)), Outcomes()
    try:
        for worker, thread in zip(workers, parts, strict=True):
            worker.tasks.put((partial(take_part, thread), outcomes))
        if caller_takes_part:
            take_part(0)
        for _ in workers:
            _await(outcomes)
    except BaseException:
        signals[STOP] = 1
        for worker in workers:  # so that nothing writes to the matrices once the caller has left
            worker.wait_until_idle()
        raise


def _await(outcomes: Outcomes) -> None:
    """Wait for one worker's part, in a way that Ctrl-C and `cancelled_by` can interrupt."""
    while True:
        try:
            error = outcomes.get(timeout=_POLL_SECONDS)
        except Empty:
            _raise_if_cancelled()
        else:
            if error is not None:
                raise error
            return


def _raise_if_cancelled() -> None:
    event = _cancelled.get()
    if event and event.is_set():
        raise CancelledError


class _WorkerThread:
    """A thread that carries out the tasks in its queue, for as long as this object lives.

    A ThreadPoolExecutor would not do. Ctrl-C can land where its Python code holds a lock, and the
    next fit then hangs. A SimpleQueue is written in C, and cannot be left half changed.
    """

    def __init__(self) -> None:
        self.tasks: SimpleQueue[Task | None] = SimpleQueue()
        weakref.finalize(self, self.tasks.put, None)
        threading.Thread(target=_carry_out, args=(self.tasks,), daemon=True).start()

    def wait_until_idle(self) -> None:
        """Return once all the tasks that the thread has been given are over."""
        outcomes = Outcomes()
        self.tasks.put((lambda: None, outcomes))
        outcomes.get()


def _carry_out(tasks: SimpleQueue[Task | None]) -> None:
    """Call each task's function and report its outcome, until the queue gives None."""
    while task := tasks.get():
        function, outcomes = task
        try:
            function()
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)
        del task, function, outcomes  # an idle thread must not keep the caller's arrays alive


def _workers(count: int) -> list[_WorkerThread]:
    """This many of the calling thread's own workers, which are started when first needed.

    If callers shared their workers, a part could be queued behind the threads that wait for it.
    """
    if getattr(_of_caller, "pid", None) != os.getpid():  # threads do not survive a fork
        _of_caller.workers, _of_caller.pid = [], os.getpid()
    workers: list[_WorkerThread] = _of_caller.workers
    while len(workers) < count:
        workers.append(_WorkerThread())
    return workers[:count]
