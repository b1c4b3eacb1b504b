"""Running jobs on a Dask cluster. Workers get the data once, and must have our very code."""

import logging
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import allowed_threads, cores, sharing_cores
from digitlab.training.job import Data, Fit, Job, code_of, remove_checkpoints, run
from digitlab.training.progress import Progress

_PATIENCE = 5  # seconds
_OTHER_CODE = (
    "DIGITLAB_SCHEDULER: a worker has other code than this experiment, or another numpy or numba. "
    "Install this project's code on every worker and restart them, or unset the variable."
)


def run_on_cluster(address: str, jobs: list[Job], data: Data, progress: Progress) -> list[Fit]:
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

    with client:
        code = _check_workers(client, jobs[0])
        arrays = client.scatter([np.asarray(array) for array in data], broadcast=True, hash=False)
        futures = [client.submit(_run_on_worker, job, code, *arrays, pure=False) for job in jobs]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                future.result()
                progress.update(futures.index(future), 1)
            return [future.result() for future in futures]
        except (distributed.CancelledError, distributed.KilledWorker) as error:
            raise DigitlabError(
                f"DIGITLAB_SCHEDULER: the cluster lost its scheduler or all its workers ({error}). "
                "Start them again, and run again."
            ) from error


def _check_workers(client: Any, job: Job) -> str:
    try:
        client.wait_for_workers(1, timeout=2 * _PATIENCE)
    except TimeoutError as error:
        raise DigitlabError(
            "DIGITLAB_SCHEDULER: the scheduler has no workers. Start some with `dask worker`."
        ) from error
    code = code_of(job.model)
    try:
        theirs = set(client.run(code_of, job.model).values())
    except (ImportError, AttributeError) as error:
        raise DigitlabError(_OTHER_CODE) from error
    if theirs != {code}:
        raise DigitlabError(_OTHER_CODE)
    return code


def _run_on_worker(job: Job, code: str, images: Any, labels: Any) -> Fit:
    from distributed import get_worker

    if code_of(job.model) != code:  # it may have joined after the first check
        raise DigitlabError(_OTHER_CODE)
    state = get_worker().state

    def threads() -> int:
        return max(1, min(cores(), int(state.nthreads)) // max(1, int(state.executing_count)))

    with sharing_cores(), allowed_threads(threads):
        fit = run(job, Data(images, labels), lambda *_, **__: None, print)
    remove_checkpoints([job.checkpoint])
    return fit
