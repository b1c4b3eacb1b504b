"""Running a model's fits on this machine, several at a time.

Our own learners run in threads, which share the memory-mapped images and end with this process.
Models of kind sklearn are handed over to processes.py.
"""

import threading
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait

from digitlab.models.external import External
from digitlab.models.kernels.run.threads import cancelled_by
from digitlab.training.job import Data, Fit, Job, run
from digitlab.training.processes import run_in_processes
from digitlab.training.progress import Progress


def run_locally(jobs: list[Job], data: Data, most_at_once: int, progress: Progress) -> list[Fit]:
    """Run the jobs, and return their results in the same order. The first error stops them all."""
    if isinstance(jobs[0].model, External):
        return run_in_processes(jobs, data, most_at_once, progress)
    stopped = threading.Event()

    def run_job(index: int) -> Fit:
        def report(fraction: float, **figures: float) -> None:
            """Show the fit's progress, or end the fit if another one has failed."""
            if stopped.is_set():
                raise CancelledError
            progress.update(index, fraction, **figures)

        report(0)
        with cancelled_by(stopped):
            fit = run(jobs[index], data, report, progress.say)
        report(1)
        return fit

    with ThreadPoolExecutor(most_at_once) as pool:
        futures = [pool.submit(run_job, index) for index in range(len(jobs))]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopped.set()
    fits = [future.result() for future in futures]
    for fit in fits:
        fit.forget_checkpoint()
    return fits
