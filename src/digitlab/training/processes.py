"""Running the fits of a `kind: sklearn` model in several processes.

Threads would not do, because other people's code may hold the GIL or use global state. The main
process starts fitting at once. Each helper process takes jobs as soon as it is ready, so a quick
model never waits for a helper to start. A job gives the same result in any process.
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
    # The job whose model will be saved goes first. Packing that model takes extra time, during
    # which the other jobs can run.
    waiting = deque(sorted(range(len(jobs)), key=lambda index: not jobs[index].keep_model))
    fits: dict[int, Fit] = {}

    def take_jobs(fit: Callable[[Job], Fit]) -> None:
        """Give one waiting job after another to `fit`, until none is left."""
        try:
            while (index := _take_next(waiting)) is not None:
                fits[index] = fit(jobs[index])
                progress.update(index, 1)
        finally:
            waiting.clear()  # so that after a failure no process starts another job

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
            if helper.is_ready:  # one that is still starting has no job, and is not waited for
                future.result()
    return [fits[index] for index in range(len(jobs))]


def _take_next(waiting: deque[int]) -> int | None:
    """Remove and return the first waiting job's index, or None. Any thread may call this."""
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _run_silently(job: Job, data: Data) -> Fit:
    """Run a job without progress reports. Models from other libraries do not make any."""
    return run(job, data, progress=lambda *_, **__: None, say=print)


class _HelperProcess:
    """Another process, which fits the jobs that it is sent, one at a time."""

    def __init__(self, data: Data) -> None:
        # A forked process starts at once and shares the images. But Windows cannot fork, and on
        # macOS forking is unsafe, so there the process is spawned and is sent the images.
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

        Returns False if the helper was stopped first, or could not start. The other processes then
        run all the jobs.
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

    A forked helper gets the data as `inherited`. For a spawned helper that is None, and the data
    comes in the first message.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # undo the progress bar's redirection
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
            # The parent ends this process by killing it, so flush what the estimator has printed.
            print(end="", flush=True)
            connection.send(result)


def _end_with_parent() -> None:
    """Wait until the parent process has ended, and then end this one and its children."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    kill_descendants(os.getpid())
    os._exit(1)
