"""Running jobs on a Dask cluster. Workers get the data once, and must have our very code."""

import logging
import warnings
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.training.job import Data, Fit, Job, code_of, run
from digitlab.training.progress import Progress

_PATIENCE = 5  # seconds
_OTHER_CODE = (
    "DIGITLAB_SCHEDULER: a worker has other code than this experiment, another numpy or numba, or "
    "another NUMBA_DISABLE_JIT. Install this project's code on every worker and restart them, or "
    "unset the variable."
)


def capacity(address: str) -> int:
    """How many jobs the cluster runs at once."""
    with _connect(address) as client:
        return int(sum(client.nthreads().values()))


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise DigitlabError(
            "DIGITLAB_SCHEDULER needs Dask. In the project's folder: pip install '.[cluster]'"
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise DigitlabError(
            f"DIGITLAB_SCHEDULER: no scheduler answers at {address}. "
            "Start one with `dask scheduler`, or unset the variable."
        ) from error

    try:
        client.wait_for_workers(1, timeout=2 * _PATIENCE)
    except TimeoutError as error:
        client.close()
        raise DigitlabError(
            "DIGITLAB_SCHEDULER: the scheduler has no workers. Start some with `dask worker`."
        ) from error
    return client


def run_on_cluster(address: str, jobs: list[Job], data: Data, progress: Progress) -> list[Fit]:
    with _connect(address) as client, warnings.catch_warnings():
        import distributed

        # As tasks, the arrays stay with the scheduler. Scattered ones would die with their worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        code = _check_workers(client, jobs[0])
        arrays = [client.submit(np.asarray, np.asarray(array), pure=False) for array in data]
        futures = [client.submit(_run_on_worker, job, code, *arrays, pure=False) for job in jobs]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                progress.update(futures.index(future), 1, **future.result()[1])
            return [future.result()[0] for future in futures]
        except (distributed.CancelledError, distributed.KilledWorker) as error:
            raise DigitlabError(
                f"DIGITLAB_SCHEDULER: the cluster lost its scheduler or all its workers ({error}). "
                "Start them again, and run again."
            ) from error


def _check_workers(client: Any, job: Job) -> str:
    code = code_of(job.model)
    try:
        theirs = set(client.run(code_of, job.model).values())
    except (ImportError, AttributeError, DigitlabError) as error:
        raise DigitlabError(_OTHER_CODE) from error
    if theirs != {code}:
        raise DigitlabError(_OTHER_CODE)
    return code


def _run_on_worker(job: Job, code: str, images: Any, labels: Any) -> tuple[Fit, dict[str, float]]:
    """The fit, and the last figures that it reported."""
    if code_of(job.model) != code:  # it may have joined after the first check
        raise DigitlabError(_OTHER_CODE)
    figures: dict[str, float] = {}
    fit = run(job, Data(images, labels), lambda _, **latest: figures.update(latest), print)
    fit.forget_checkpoint()
    return fit, figures
