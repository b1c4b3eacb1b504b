"""Running a stage's script."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from digitlab.core.errors import exit_on_error
from digitlab.project.pipeline.params import read_params

_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "cmd.exe"}


def run_stage(stage: Callable[..., None], check_params: bool = True) -> None:
    """Call `stage` with the `Params` and the command line's arguments.

    A stage that follows `validate` can spare itself the imports that the check of the params needs.
    They are then checked only if it fails, as after a `dvc repro --single-item`.
    """
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_end_with_dvc, daemon=True).start()
    with exit_on_error():
        try:
            stage(read_params(check_params), *sys.argv[1:])
        except (LookupError, TypeError, ValueError, AttributeError):
            read_params()
            raise


def _end_with_dvc() -> None:
    """After `kill -9 dvc`, a stage would go on, and write over the outputs of the next run."""
    dvc = next((each for each in psutil.Process().parents() if each.name() not in _SHELLS), None)
    if dvc is None:
        return
    with suppress(psutil.NoSuchProcess):
        while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
