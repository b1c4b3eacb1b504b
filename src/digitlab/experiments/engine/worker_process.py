"""What runs inside a worker. It imports the libraries once, and gives each stage a new process.

On Linux that process is a fork of the worker, which saves the imports. The worker itself runs no
stage, so nothing that one stage leaves in memory, such as a random generator's state, reaches
another.

Orders come as lines of JSON: a job, or the number of cores that it may use. The worker writes a
line when it is ready, and one for each job: null, or why it failed.
"""

import gc
import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO, cast

from digitlab.core.machine import kill_descendants
from digitlab.core.settings import checked
from digitlab.data.splits import SplitSettings
from digitlab.project.pipeline import paths
from digitlab.project.programs import cause_in

_FORKS = sys.platform == "linux"  # Windows has no fork, and macOS's libraries may not survive one
_USUAL_MODULES = "digitlab.project.validation", "digitlab.evaluation.tables", "scipy.special"
# These are safe to import before a fork. The user's own code and other libraries may not be.
_LIBRARIES = {"digitlab", "numpy", "scipy", "sklearn", "skops", "joblib", "llvmlite", "pydantic"}
_LINES_OF_A_TRACEBACK = 12
_cores = multiprocessing.RawValue("i", 1)  # in memory that the forks share


def serve(scratch: str) -> None:
    orders, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
    threading.Thread(target=_listen, args=(orders, jobs, scratch), daemon=True).start()

    def answer(failure: str | None) -> None:
        with suppress(BrokenPipeError):  # the sweep was killed, and _listen is tidying up
            print(json.dumps(failure), file=answers, flush=True)

    if _FORKS:
        _preload(_USUAL_MODULES)
        checked(SplitSettings, {"folds": 2})  # pydantic sets itself up on its first use
    answer(None)
    while True:
        job = jobs.get()
        answer(_in_a_fork(**job) if _FORKS and "script" in job else _run(**job))


def _preload(modules: Iterable[str]) -> None:
    """Import these for the forks to come."""
    paths.PARAMS.unlink(missing_ok=True)  # a module that reads it fails here, and is left to them
    for name in modules:
        with suppress(Exception):  # if it is broken, the stage that needs it will say so
            import_module(name)
    gc.freeze()  # or each fork's collector would touch, and so copy, all the modules


def _listen(orders: TextIO, jobs: SimpleQueue[dict[str, Any]], scratch: str) -> None:
    """The orders end only if the sweep was killed. Then nothing of it is to remain."""
    try:
        for order in map(json.loads, orders):
            if isinstance(order, int):
                _cores.value = order
            else:
                jobs.put(order)
    finally:
        kill_descendants(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def _run(
    name: str,
    folder: str,
    environment: dict[str, str],
    script: list[str] | None = None,
    dvc: list[str] | None = None,
) -> str | None:
    """Start one of our scripts, or DVC, as the user would."""
    done = subprocess.run(
        [sys.executable, "-m", *(script or ["dvc", *(dvc or [])])],
        cwd=folder,
        env=environment | {"DIGITLAB_WORKERS": str(_cores.value)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    cause = cause_in(done.stdout.decode(errors="replace"))
    return (cause or ended(name, done.returncode)) if done.returncode else None


def ended(name: str, status: int) -> str:
    question = " Did memory run out?" if status < 0 else ""
    return f"the process that ran {name} ended with status {status}.{question}"


def _in_a_fork(name: str, script: list[str], **_: Any) -> str | None:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_be_stage, args=(script, theirs))
    child.start()
    theirs.close()
    with ours:
        try:
            failure, imported = ours.recv()
        except EOFError:
            child.join()
            return ended(name, child.exitcode or 0)
    child.join()
    _preload(imported)
    return cast(str | None, failure)


def _be_stage(script: list[str], parent: Connection) -> None:
    """Send why the script failed, if it did, and the libraries' modules that it had to import."""
    known = set(sys.modules)
    os.environ["DIGITLAB_WORKERS"] = str(_cores.value)
    threading.Thread(target=_follow_cores, daemon=True).start()
    failure = _run_here(script)
    libraries = _LIBRARIES | sys.stdlib_module_names
    new = [name for name in list(sys.modules) if name not in known]
    parent.send((failure, [name for name in new if name.partition(".")[0] in libraries]))


def _follow_cores() -> None:
    """A long fit gets more cores when the other workers run out of work."""
    while True:
        time.sleep(0.05)
        os.environ["DIGITLAB_WORKERS"] = str(_cores.value)


def _run_here(script: list[str]) -> str | None:
    sys.argv = script
    try:
        runpy.run_module(script[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        return str(stop.code).removeprefix("error: ") if stop.code else None
    except Exception:  # a fault in the project's code: say where
        where = traceback.format_exc().splitlines()[1:][-_LINES_OF_A_TRACEBACK:]
        text = "\n".join([f"{' '.join(script)} failed:", *where])
        return text.replace(f"{Path.cwd()}{os.sep}", "")
    return None
