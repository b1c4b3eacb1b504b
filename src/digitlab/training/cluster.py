"""Running a model's fits on a Dask cluster, when DIGITLAB_SCHEDULER names one.

A job is one fit with its predictions. The images are sent once for all jobs. Every worker must run
exactly this project's code, so that the results are those of a local run. `code_of` gives a hash of
that code, by which the workers are checked.
"""

import logging
import warnings
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, needs_extra
from digitlab.training.job import Data, Fit, Job, code_of, run
from digitlab.training.progress import Progress

_TIMEOUT_SECONDS = 5
_OTHER_CODE = (
    "DIGITLAB_SCHEDULER: a worker has other code than this experiment, another numpy or llvmlite, "
    "or another NUMBA_DISABLE_JIT. Give every worker this project's libraries and src folder, and "
    "restart it with that folder as PYTHONPATH. Or unset DIGITLAB_SCHEDULER."
)


def capacity(address: str) -> int:
    """How many jobs the cluster runs at once."""
    with _connect(address) as client:
        return int(sum(client.nthreads().values()))


def _connect(address: str) -> Any:
    """Connect a Dask client to the scheduler, and wait until the cluster has a worker.

    If Dask, the scheduler or the workers are missing, the error says what to do.
    """
    try:
        import distributed
    except ImportError as error:
        raise DigitlabError(f"DIGITLAB_SCHEDULER {needs_extra('cluster')}") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise DigitlabError(
            f"DIGITLAB_SCHEDULER: no scheduler answers at {address}. "
            "Start one with `dask scheduler`, or unset the variable."
        ) from error

    try:
        client.wait_for_workers(1, timeout=2 * _TIMEOUT_SECONDS)
    except TimeoutError as error:
        client.close()
        raise DigitlabError(
            "DIGITLAB_SCHEDULER: the scheduler has no workers. Start some with `dask worker`."
        ) from error
    return client


def run_on_cluster(address: str, jobs: list[Job], data: Data, progress: Progress) -> list[Fit]:
    """Run the jobs on the scheduler's workers, and return their results in the same order."""
    with _connect(address) as client, warnings.catch_warnings():
        import distributed

        # The arrays are submitted as tasks, although Dask warns of their size. The scheduler then
        # keeps them. With `client.scatter`, they would be lost if their worker died.
        warnings.filterwarnings("ignore", "Sending large graph")
        code = _check_workers(client, jobs[0])
        arrays = [client.submit(np.asarray, np.asarray(array), pure=False) for array in data]
        futures = [client.submit(_run_on_worker, job, code, *arrays, pure=False) for job in jobs]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                _, figures = future.result()
                progress.update(futures.index(future), 1, **figures)
            return [future.result()[0] for future in futures]
        except (distributed.CancelledError, distributed.KilledWorker) as error:
            raise DigitlabError(
                f"DIGITLAB_SCHEDULER: the cluster lost its scheduler or all its workers ({error}). "
                "Start them again, and run again."
            ) from error


def _check_workers(client: Any, job: Job) -> str:
    """Raise an error unless every worker has the same code as this process. Return its hash."""
    code = code_of(job.model)
    try:
        on_workers = set(client.run(code_of, job.model).values())
    except (ImportError, AttributeError, DigitlabError) as error:
        raise DigitlabError(_OTHER_CODE) from error
    if on_workers != {code}:
        raise DigitlabError(_OTHER_CODE)
    return code


def _run_on_worker(job: Job, code: str, images: Any, labels: Any) -> tuple[Fit, dict[str, float]]:
    """Run a job on a worker. Return its result, and the last figures it reported, such as the loss.

    `code` is the hash that the worker's code must have.
    """
    if code_of(job.model) != code:  # this worker may have joined after the first check
        raise DigitlabError(_OTHER_CODE)
    figures: dict[str, float] = {}
    fit = run(job, Data(images, labels), lambda _, **latest: figures.update(latest), print)
    fit.forget_checkpoint()
    return fit, figures
