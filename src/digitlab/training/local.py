"""Running jobs on this machine, as threads: they share the mapped images and end with us."""

import threading
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait

from digitlab.core.machine import allowed_threads, cores, sharing_cores
from digitlab.training.job import Data, Fit, Job, remove_checkpoints, run
from digitlab.training.progress import Progress


def run_locally(jobs: list[Job], data: Data, most_at_once: int, progress: Progress) -> list[Fit]:
    """Run a job per core. When there are fewer jobs than cores, each takes several."""
    running: set[int] = set()
    stopped, turn = threading.Event(), threading.Condition()

    def work(index: int) -> Fit:
        def report(share: float, **figures: float) -> None:
            if stopped.is_set():
                raise CancelledError
            progress.update(index, share, **figures)

        with turn:  # our share of the cores changes as other experiments come and go
            while len(running) >= cores():
                turn.wait(0.25)
            running.add(index)
        try:
            report(0)
            with allowed_threads(lambda: max(1, cores() // len(running))):
                fit = run(jobs[index], data, report, progress.say)
            report(1)
            return fit
        finally:
            with turn:
                running.remove(index)
                turn.notify()

    with sharing_cores(), ThreadPoolExecutor(most_at_once) as pool:
        futures = [pool.submit(work, index) for index in range(len(jobs))]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopped.set()
    remove_checkpoints([job.checkpoint for job in jobs])
    return [future.result() for future in futures]
