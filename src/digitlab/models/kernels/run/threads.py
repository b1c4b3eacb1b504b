"""Running native code on several threads, in a way that Ctrl-C can stop.

Python cannot handle Ctrl-C while its thread is in native code. So long work is left wholly to
worker threads, while the calling thread waits. The threads of a run share a few counters, called
the *signals*. If the caller is interrupted, it sets the stop signal. The native code checks that
signal between small pieces of work. *Work* is counted in multiply-adds.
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

WORTH_WAKING = 4e6  # a thread is woken only if it gets at least this much work in all
WORTH_WAITING = 4e5  # threads wait for each other in every step, so each needs this much per step
LARGE_STEP = 8e8  # a step with this much work is never timed on one thread, as that takes too long
# The calling thread may do up to this much work itself, during which Ctrl-C has to wait. That takes
# about 0.1 s, and under 1 s at the worst.
LONG_WORK = 4e9
_POLL_SECONDS = 0.1
_NEVER_SET = np.zeros(SIGNALS_SIZE, np.uint8)
NO_SIGNALS = _NEVER_SET.ctypes.data  # the signals' address for short work on a single thread

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
_per_calling_thread = threading.local()


def thread_count(work: float, most: int, work_per_step: float = math.inf) -> int:
    """How many threads to use for `work` in all, of which `work_per_step` is in each step.

    Each thread must get enough work to be worth its cost. The result is at least 1, and is
    otherwise limited to `most` and to the number of free cores.
    """
    wanted = int(min(most, work / WORTH_WAKING, work_per_step / WORTH_WAITING))
    return 1 if wanted < 2 else min(wanted, free_threads())


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Within this block, compiled formulas raise CancelledError once the event is set.

    Only the main thread gets Ctrl-C. It can set the event to stop fits that run on other threads.
    """
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def run_on_threads(count: int, work: float, run_part: Callable[[int, int, int], object]) -> None:
    """Call `run_part(thread, count, address of the signals)` on `count` threads, and wait for all.

    `thread` goes from 0 to count - 1, and `work` is the total for all threads. If each thread's
    share is less than `LONG_WORK`, the calling thread acts as thread 0. Otherwise it only waits, so
    that Ctrl-C can interrupt it.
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
    """Wait until one worker reports that its task is over, and raise its error if it had one.

    The wait is cut into short ones, so that Ctrl-C and `cancelled_by` can interrupt it.
    """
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

    A ThreadPoolExecutor is not safe here. Ctrl-C can interrupt the executor's Python code while
    that code holds a lock, and the next fit would then hang. A SimpleQueue is written in C, so
    Ctrl-C cannot leave it half changed.
    """

    def __init__(self) -> None:
        self.tasks: SimpleQueue[Task | None] = SimpleQueue()
        weakref.finalize(self, self.tasks.put, None)  # None tells the thread to end
        threading.Thread(target=_run_tasks, args=(self.tasks,), daemon=True).start()

    def wait_until_idle(self) -> None:
        """Return once all the tasks that the thread has been given are over."""
        outcomes = Outcomes()
        self.tasks.put((lambda: None, outcomes))
        outcomes.get()


def _run_tasks(tasks: SimpleQueue[Task | None]) -> None:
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
    """`count` worker threads that belong to the calling thread. They start when first needed.

    The parts of a run wait for each other, so they must all run at the same time. If two callers
    shared workers, one part could be stuck in a queue while the other parts wait for it forever.
    """
    if getattr(_per_calling_thread, "pid", None) != os.getpid():  # threads do not survive a fork
        _per_calling_thread.workers, _per_calling_thread.pid = [], os.getpid()
    workers: list[_WorkerThread] = _per_calling_thread.workers
    while len(workers) < count:
        workers.append(_WorkerThread())
    return workers[:count]
