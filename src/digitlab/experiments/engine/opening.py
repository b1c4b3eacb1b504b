"""Setting up the engine, and clearing it away. Its workers start first, as imports take time."""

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
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.project.dvc_internals import open_dvc, root_of
from digitlab.project.pipeline.params import require_project
from digitlab.project.programs import missing_identity

if TYPE_CHECKING:
    from digitlab.experiments.engine.sweep_runner import SweepRunner

_BYTES_PER_WORKER = 10**9


@contextmanager
def open_runner() -> Iterator["SweepRunner"]:
    require_project()
    if remedy := missing_identity():
        raise DigitlabError(remedy)
    if not (root := root_of(Path())):
        raise DigitlabError("there is no .dvc folder here. Run `dvc init`.")
    with ExitStack() as stack:
        snapshot = Snapshot(stack.enter_context(_scratch_folder(root / ".dvc/tmp/sweeps")))
        loop = stack.enter_context(asyncio.Runner())
        stack.callback((workers := WorkerPool(snapshot)).stop)
        workers.allow(_workers_wanted())

        from digitlab.experiments.engine.sweep_runner import SweepRunner

        runner = SweepRunner(stack.enter_context(open_dvc()), snapshot, workers, loop)
        try:
            yield runner
        finally:
            runner.restore_outputs()


def _workers_wanted() -> int:
    """One for each core that can fit. On a cluster, they only hand out the fits and wait."""
    count = usable_cores()
    if address := os.environ.get("DIGITLAB_SCHEDULER"):
        from digitlab.training.cluster import capacity

        count = capacity(address)
    return max(1, min(count, memory() // _BYTES_PER_WORKER))


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder that goes away afterwards. So do those of sweeps that were killed."""
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent.with_suffix(".lock")):  # so that no folder is seen before it is locked
        for other in parent.iterdir():
            with suppress(Timeout, OSError):
                with FileLock(other / "lock", blocking=False):
                    pass
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
        (in_use := FileLock(folder / "lock")).acquire()
    try:
        yield folder
    finally:
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)
