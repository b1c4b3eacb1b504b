"""The entry point that all scripts in stages/ share: it reads the params and reports errors."""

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
_SECONDS_BETWEEN_CHECKS = 0.2


def run_stage(stage: Callable[..., None], check_params: bool = True) -> None:
    """Call the function `stage` with the parsed params.yaml and the command line's arguments.

    Checking the params needs slow imports. A stage that comes after the stage `validate` can pass
    `check_params=False`, since `validate` has normally checked them already. But `dvc repro
    --single-item` skips `validate`, so the params are still checked if the stage fails.
    """
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_exit_when_dvc_ends, daemon=True).start()
    with exit_on_error():
        try:
            stage(read_params(check_params), *sys.argv[1:])
        except (LookupError, TypeError, ValueError, AttributeError):
            read_params(check=True)  # if a bad param is the cause, this raises a clearer error
            raise


def _exit_when_dvc_ends() -> None:
    """Wait until the DVC process that started this stage is gone, and then end this process.

    After a `kill -9` of DVC, the stage would otherwise go on and overwrite the next run's outputs.
    """
    # DVC starts a stage through a shell, so DVC is the nearest ancestor that is not a shell.
    ancestors = psutil.Process().parents()
    dvc = next((process for process in ancestors if process.name() not in _SHELLS), None)
    if dvc is None:
        return
    with suppress(psutil.NoSuchProcess):
        while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(1)
