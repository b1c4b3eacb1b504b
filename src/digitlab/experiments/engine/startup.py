"""Sets up the sweep engine for one command, and clears it away afterwards.

The engine runs DVC stages in worker processes. This module starts the workers before it does its
own slow imports, so that the workers can do their imports at the same time.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import memory, usable_cores
from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.project.dvc_internals import dvc_root, open_dvc
from digitlab.project.pipeline.paths import require_project
from digitlab.project.programs import git_identity_advice

if TYPE_CHECKING:
    from digitlab.experiments.engine.sweep_runner import SweepRunner

_BYTES_PER_WORKER = 10**9


@contextmanager
def open_runner() -> Iterator["SweepRunner"]:
    """Yield a `SweepRunner`, which runs settings of the params as DVC experiments.

    This first copies the project into a temporary folder (the snapshot) and starts the workers.
    When the `with` block ends, the workers are stopped and the folder is deleted.
    """
    require_project()
    if advice := git_identity_advice():
        raise DigitlabError(advice)
    root = dvc_root(Path())
    if not root:
        raise DigitlabError("there is no .dvc folder here. Run `dvc init`.")
    with ExitStack() as stack:
        scratch = stack.enter_context(_scratch_folder(root / ".dvc/tmp/sweeps"))
        snapshot = ProjectSnapshot(scratch)
        loop = stack.enter_context(asyncio.Runner())
        workers = WorkerPool(snapshot)
        stack.callback(workers.stop)
        workers.set_size(_worker_count())

        from digitlab.experiments.engine.sweep_runner import SweepRunner

        runner = SweepRunner(stack.enter_context(open_dvc()), snapshot, workers, loop)
        try:
            yield runner
        finally:
            runner.restore_outputs()


def _worker_count() -> int:
    """Return how many stages may run at once: one for each core, as far as memory allows.

    If DIGITLAB_SCHEDULER names a cluster, the models are fitted there, and a worker only waits for
    the results. The cluster's threads are then counted instead of this machine's cores.
    """
    count = usable_cores()
    if address := os.environ.get("DIGITLAB_SCHEDULER"):
        from digitlab.training.cluster import capacity

        count = capacity(address)
    return max(1, min(count, memory() // _BYTES_PER_WORKER))


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`, and delete it afterwards.

    Each running sweep holds a file lock in its own folder. A folder whose lock is free was
    therefore left by a sweep that was killed. Such folders are deleted first.
    """
    parent.mkdir(parents=True, exist_ok=True)
    # This outer lock keeps another sweep from deleting our new folder before we have locked it.
    with FileLock(parent.with_suffix(".lock")):
        for other in parent.iterdir():
            with suppress(Timeout, OSError):
                with FileLock(other / "lock", blocking=False):
                    pass  # this raises Timeout if that folder's sweep is still running
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
        in_use = FileLock(folder / "lock")
        in_use.acquire()
    try:
        yield folder
    finally:
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)
