"""Ctrl-C stops compiled code, even in the middle of a step of many seconds."""

import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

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

    def waiting(future, wait=threads._await):
        begun.set()
        wait(future)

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
