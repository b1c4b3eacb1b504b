"""Ctrl-C stops compiled code, even in the middle of a step of many seconds."""

import ctypes
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from digitlab.models.kernels.program_layout import STOP
from digitlab.models.kernels.run import threads
from digitlab.models.kernels.run.program import Program
from digitlab.models.kernels.vocabulary import in_turn, matrix, row_by_row


@pytest.fixture(params=[in_turn, row_by_row])
def endless(request, monkeypatch):
    """The work, and an event that is set once it has begun. Its last kernel must never run."""
    W, begun, results = matrix(np.eye(1024)), threading.Event(), []
    x = np.ones((4000, 1024), np.float32)

    def formula(x):
        for _ in range(300):
            x = x @ W + 0.5
        return x[:, :1]

    def waiting(outcomes, wait=threads._await):
        begun.set()
        wait(outcomes)

    def feeding(program, inputs, outs, feed=Program.feed):
        outs[0][:] = 0
        results.append(outs[0])
        feed(program, inputs, outs)

    monkeypatch.setattr(threads, "_await", waiting)
    monkeypatch.setattr(Program, "feed", feeding)
    run = request.param(formula, 2000)
    yield lambda: run(x), begun
    assert not any(each.any() for each in results)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX's signals")
@pytest.mark.parametrize("workers", "12")
def test_on_the_main_thread(endless, workers, monkeypatch):
    monkeypatch.setenv("DIGITLAB_WORKERS", workers)
    work, begun = endless
    main = threading.main_thread().ident
    if threading.get_ident() != main:
        pytest.skip("only the main thread gets Ctrl-C")
    press = threading.Thread(
        target=lambda: begun.wait(60) and signal.pthread_kill(main, signal.SIGINT)
    )
    press.start()
    with pytest.raises(KeyboardInterrupt):
        work()
    press.join()


def test_on_another_thread(endless):
    (work, begun), stop = endless, threading.Event()

    def fit():
        with threads.cancelled_by(stop):
            work()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fit)
        begun.wait(60)
        stop.set()
        assert isinstance(future.exception(), CancelledError)


def run_three_parts():
    """Like the runner's threads, these parts can only end once all of them have begun."""
    begun = []

    def part(thread, count, signals):
        begun.append(thread)
        stop = ctypes.c_int64.from_address(signals + STOP)
        while len(begun) < count and not stop.value:
            time.sleep(0)

    threads.run_on_threads(3, 0, part)
    return sorted(begun)


def was_interrupted_at(moment):
    """Run three parts, with Ctrl-C after this many calls and returns, if there are so many."""
    events = itertools.count()

    def press(frame, event, _):
        if event in ("call", "c_return") and next(events) == moment:  # where Python handles signals
            raise KeyboardInterrupt

    try:
        sys.setprofile(press)
        run_three_parts()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_threads_still_work_wherever_ctrl_c_landed():
    later_runs = []

    def press_at_each_moment():
        run_three_parts()
        for moment in range(150):
            was_interrupted_at(moment)
            later_runs.append(run_three_parts())

    caller = threading.Thread(target=press_at_each_moment, daemon=True)
    caller.start()
    caller.join(30)
    assert later_runs == [[0, 1, 2]] * 150
    assert was_interrupted_at(10)


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.run_on_threads(3, 0, lambda thread, *_: 1 / (thread - 2))


def test_workers_end_with_their_caller():
    used = []
    caller = threading.Thread(
        target=threads.run_on_threads,
        args=(3, 0, lambda *_: used.append(threading.current_thread())),
    )
    caller.start()
    caller.join()
    for thread in used:
        thread.join(30)
    assert [thread.is_alive() for thread in used] == [False] * 3
