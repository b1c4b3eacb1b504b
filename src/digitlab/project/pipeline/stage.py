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


def run_stage(stage: Callable[..., None], check_params: bool = True) -> None:
    """Call `stage` with the `Params` and the command line's arguments.

    A stage that comes after `validate` can pass `check_params=False`, which saves slow imports. The
    params are then checked only if the stage fails, as `dvc repro --single-item` skips that stage.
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
    ancestors = psutil.Process().parents()
    dvc = next((process for process in ancestors if process.name() not in _SHELLS), None)
    if dvc is None:
        return
    with suppress(psutil.NoSuchProcess):
        while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
