"""Setting up a lab, and clearing it away. Workers start first, and warm up while we import."""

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
from digitlab.experiments.engine.workers import Workers
from digitlab.project.pipeline.params import read_params
from digitlab.project.programs import missing_identity

if TYPE_CHECKING:
    from digitlab.experiments.engine.lab import Lab

_BYTES_PER_WORKER = 10**9


@contextmanager
def open_lab() -> Iterator["Lab"]:
    read_params()
    if remedy := missing_identity():
        raise DigitlabError(remedy)
    here = Path.cwd()
    if not (root := next((p for p in (here, *here.parents) if (p / ".dvc").is_dir()), None)):
        raise DigitlabError("there is no .dvc folder here. Run `dvc init`.")
    with ExitStack() as stack:
        snapshot = Snapshot(stack.enter_context(_scratch_folder(root / ".dvc/tmp/sweeps")))
        loop = stack.enter_context(asyncio.Runner())
        stack.callback((workers := Workers(snapshot)).stop)
        workers.allow(_workers_wanted())

        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        from digitlab.experiments.engine.lab import Lab

        try:
            repo = stack.enter_context(Repo())
        except DvcException as error:
            raise DigitlabError(str(error)) from error
        yield Lab(repo, snapshot, workers, loop)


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
