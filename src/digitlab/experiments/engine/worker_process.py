"""The code inside a sweep's worker: it imports the libraries once, and then starts each stage.

As under DVC, every stage gets a process of its own. On Linux that is a fork of the worker, which
saves the imports. The worker itself never runs a stage, so nothing that one stage leaves in memory,
such as a random generator's state, reaches another.

The sweep sends lines of JSON to the worker's stdin. Each is a job, or the number of cores that the
job may use. The worker answers with one line when it is ready, and with one for each job: null, or
the message of its failure.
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
from digitlab.project.programs import exit_message, failure_message

# Windows has no fork, and macOS's libraries may not survive one.
_CAN_FORK = sys.platform == "linux"
# Nearly every sweep needs these modules, so the worker imports them at its start. It imports any
# other module only after a stage's fork has needed it.
_PRELOADED_MODULES = (
    "digitlab.project.validation",
    "digitlab.evaluation.tables",
    "llvmlite.binding",
    "scipy.special",
)
# These are safe to import before a fork. The user's own code and other libraries may not be.
_FORK_SAFE = {"digitlab", "numpy", "scipy", "sklearn", "skops", "joblib", "llvmlite", "pydantic"}
_TRACEBACK_LINES_SHOWN = 12
_STDIN, _STDOUT, _STDERR = 0, 1, 2  # file descriptors
_SECONDS_BETWEEN_CORE_UPDATES = 0.05
_allowed_cores = multiprocessing.RawValue("i", 1)  # in shared memory, so that a fork sees changes


def serve(scratch: str) -> None:
    """Run jobs until the sweep ends this process. `scratch` is the sweep's temporary folder."""
    # The pipes to and from the sweep move to new descriptors, where no stage can disturb them.
    # A stage then finds its stdin empty, and whatever it prints goes to stderr.
    requests = os.fdopen(os.dup(_STDIN))
    replies = os.fdopen(os.dup(_STDOUT), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs, scratch), daemon=True).start()

    def reply(failure: str | None) -> None:
        with suppress(BrokenPipeError):  # the sweep was killed, and `_listen` is cleaning up
            print(json.dumps(failure), file=replies, flush=True)

    if _CAN_FORK:
        _preload(_PRELOADED_MODULES)
        checked(SplitSettings, {"folds": 2})  # pydantic's first use is slow, so do it only once
    reply(failure=None)  # this tells the sweep that the worker is ready
    while True:
        job = jobs.get()
        if _CAN_FORK and job["is_script"]:
            reply(_run_in_fork(job["name"], job["command"]))
        else:
            reply(
                _run_in_new_python(job["name"], job["command"], job["folder"], job["environment"])
            )


def _preload(modules: Iterable[str]) -> None:
    """Import these modules into the worker, so that later forks need not import them."""
    # Each experiment has its own params.yaml, so a module that reads the file on import must not be
    # preloaded. Deleting this worker's copy of the file makes such an import fail here.
    paths.PARAMS.unlink(missing_ok=True)
    for name in modules:
        with suppress(Exception):  # if a module is broken, the stage that needs it will say so
            import_module(name)
    # A fork copies each page of memory that it writes to, and the garbage collector writes to every
    # object that it visits. Freezing keeps it away from the objects that exist now.
    gc.freeze()


def _listen(requests: TextIO, jobs: SimpleQueue[dict[str, Any]], scratch: str) -> None:
    """Queue the jobs that the sweep sends, and keep the number of allowed cores up to date.

    A sweep that ends normally kills its workers. So if `requests` runs out, the sweep itself was
    killed. The worker then ends its stage, deletes the sweep's folder `scratch` and exits.
    """
    try:
        for line in requests:
            request = json.loads(line)
            if isinstance(request, int):
                _allowed_cores.value = request
            else:
                jobs.put(request)
    finally:
        kill_descendants(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def _run_in_new_python(
    name: str, command: list[str], folder: str, environment: dict[str, str]
) -> str | None:
    """Run the stage `name` as `python -m <command>`. Return why it failed, or None."""
    process = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=folder,
        env=environment | {"DIGITLAB_WORKERS": str(_allowed_cores.value)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if not process.returncode:
        return None
    output = process.stdout.decode(errors="replace")
    return failure_message(output) or exit_message(name, process.returncode)


def _run_in_fork(name: str, script: list[str]) -> str | None:
    """Run the script of the stage `name` in a fork of this worker. Return why it failed, or None.

    Afterwards the worker imports the libraries that the script needed, so later forks have them.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_fork_main, args=(script, sender))
    child.start()
    sender.close()
    with receiver:
        try:
            failure, imported = receiver.recv()
        except EOFError:  # the fork died before it could answer
            child.join()
            return exit_message(name, child.exitcode or 0)
    child.join()
    _preload(imported)
    return cast(str | None, failure)


def _fork_main(script: list[str], worker: Connection) -> None:
    """Run a stage's script inside a fork, and send the outcome to the worker through a pipe.

    The outcome is a pair: the message of the failure or None, and the names of the modules that the
    script imported and that the worker can safely import before its next fork.
    """
    loaded_before = set(sys.modules)
    os.environ["DIGITLAB_WORKERS"] = str(_allowed_cores.value)
    threading.Thread(target=_follow_allowed_cores, daemon=True).start()
    failure = _run_as_main(script)
    safe_packages = _FORK_SAFE | sys.stdlib_module_names
    imported = [name for name in list(sys.modules) if name not in loaded_before]
    worker.send((failure, [name for name in imported if name.partition(".")[0] in safe_packages]))


def _follow_allowed_cores() -> None:
    """Keep copying the number of cores that the sweep allows into DIGITLAB_WORKERS.

    The training code takes its number of threads from that environment variable. A long fit can
    therefore take over the cores of workers that have become idle.
    """
    while True:
        time.sleep(_SECONDS_BETWEEN_CORE_UPDATES)
        os.environ["DIGITLAB_WORKERS"] = str(_allowed_cores.value)


def _run_as_main(script: list[str]) -> str | None:
    """Run [module, *arguments] in this process as `python -m` does. Return any failure's text."""
    sys.argv = script
    try:
        runpy.run_module(script[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        return str(stop.code).removeprefix("error: ") if stop.code else None
    except Exception:  # a bug in the project's code, so show where it is
        _heading, *lines = traceback.format_exc().splitlines()
        message = "\n".join([f"{' '.join(script)} failed:", *lines[-_TRACEBACK_LINES_SHOWN:]])
        return message.replace(f"{Path.cwd()}{os.sep}", "")
    return None
