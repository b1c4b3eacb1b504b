"""Running the fits of a `kind: sklearn` model in several processes.

Threads would not do, because other people's code may hold the GIL or use global state. This process
fits too, and starts at once. Its helper processes take jobs as soon as they are ready, so a quick
model never waits for one to start. `job.run` gives the same bytes in any process.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import kill_descendants
from digitlab.models.classifier import Classifier
from digitlab.training.job import Data, Fit, Job, run
from digitlab.training.progress import Progress

_UNSAFE_TO_FORK = {"cupy", "jax", "tensorflow", "torch"}  # a fork breaks their threads and GPUs


def run_in_processes(
    jobs: list[Job], data: Data, most_at_once: int, progress: Progress
) -> list[Fit]:
    """Run the jobs here and in helper processes, and return their results in the same order."""
    # The fit that is kept goes first. Saving it takes time, which the other fits can use.
    waiting = deque(sorted(range(len(jobs)), key=lambda index: not jobs[index].keep_model))
    fits: dict[int, Fit] = {}

    def take_jobs(fit: Callable[[Job], Fit]) -> None:
        """Give one waiting job after another to `fit`, until none is left."""
        try:
            while (index := _take_next(waiting)) is not None:
                fits[index] = fit(jobs[index])
                progress.update(index, 1)
        finally:
            waiting.clear()  # after a failure, nobody starts another

    def keep_busy(helper: _HelperProcess) -> None:
        if helper.wait_until_ready(jobs[0].model):
            take_jobs(helper.fit)

    in_debugger = sys.gettrace() is not None  # a debugger can follow only this process
    helper_count = 0 if in_debugger else min(most_at_once, len(jobs)) - 1
    with ThreadPoolExecutor(max(1, helper_count)) as threads, ExitStack() as stack:
        helpers = []
        for _ in range(helper_count):
            helpers.append(_HelperProcess(data))
            stack.callback(helpers[-1].stop)
        futures = [threads.submit(keep_busy, helper) for helper in helpers]
        take_jobs(lambda job: _run_silently(job, data))
        for helper, future in zip(helpers, futures, strict=True):
            if helper.is_ready:
                future.result()
    return [fits[index] for index in range(len(jobs))]


def _take_next(waiting: deque[int]) -> int | None:
    """Remove and return the first waiting job's index, or None. Any thread may call this."""
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _run_silently(job: Job, data: Data) -> Fit:
    """Run a job without reports of its progress, which another library's model does not give."""
    return run(job, data, progress=lambda *_, **__: None, say=print)


class _HelperProcess:
    """Another process, which fits the jobs that it is sent, one at a time."""

    def __init__(self, data: Data) -> None:
        # A fork starts at once and shares the images. Windows has none, and on macOS it is unsafe.
        forks = sys.platform == "linux" and not _UNSAFE_TO_FORK & sys.modules.keys()
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self._connection, helpers_end = multiprocessing.Pipe()
        self._data_to_send = None if forks else data
        self._process = context.Process(target=_serve, args=(helpers_end, data if forks else None))
        self._process.start()
        helpers_end.close()
        self.is_ready = False

    def wait_until_ready(self, model: Classifier) -> bool:
        """Wait until the helper has the data and has imported the model's libraries.

        Returns False if it was stopped first, or could not start. The others then take its jobs.
        """
        with suppress(EOFError, OSError):
            self._connection.send((model, self._data_to_send))
            self.is_ready = self._connection.recv()
        return self.is_ready

    def fit(self, job: Job) -> Fit:
        """Run a job in the helper. An error there is raised here."""
        try:
            self._connection.send(job)
            result: Fit | Exception = self._connection.recv()
        except (EOFError, OSError) as error:
            raise DigitlabError(
                "the process that fitted a fold ended without an answer. If memory ran out, set "
                "DIGITLAB_WORKERS=1."
            ) from error
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        """Kill the helper, and any processes that its estimator has started."""
        kill_descendants(self._process.pid)
        self._process.kill()
        self._process.join()


def _serve(connection: Connection, inherited: Data | None) -> None:
    """A helper's main function: run each job that arrives, and send back its result or error.

    A forked helper has `inherited` the data. A spawned one is sent it.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # and not the parent's progress bar
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):  # the parent was killed
        model, sent = connection.recv()
        data: Data = inherited or sent
        model.validated()  # this imports its libraries, which no job should have to wait for
        connection.send(True)
        while True:
            job = connection.recv()
            result: Fit | Exception
            try:
                result = _run_silently(job, data)
            except (DigitlabError, MemoryError) as error:
                result = error
            print(end="", flush=True)  # or a kill would lose what the estimator has printed
            connection.send(result)


def _end_with_parent() -> None:
    """Wait until the parent process has ended, and then end this one and its children."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    kill_descendants(os.getpid())
    os._exit(1)
