"""What runs inside a worker: stage after stage, with the imports and the kernels kept.

Orders come as lines of JSON. Each command is answered by a line: null, or why it failed.
"""

import gc
import json
import os
import runpy
import shutil
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO

import psutil

_LINES_OF_A_CAUSE = 12


def serve(scratch: str) -> None:
    orders, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    commands: SimpleQueue[dict[str, Any]] = SimpleQueue()
    threading.Thread(target=_listen, args=(orders, commands, scratch), daemon=True).start()
    gc.disable()
    with suppress(Exception):  # if it is broken, the stage that needs it will say so
        import digitlab.training.folds  # noqa: F401
    gc.freeze()  # no collection need look at the modules again
    gc.enable()
    while True:
        answer = json.dumps(_run(**commands.get()))
        with suppress(BrokenPipeError):  # the sweep was killed, and _listen is tidying up
            print(answer, file=answers, flush=True)


def _listen(orders: TextIO, commands: SimpleQueue[dict[str, Any]], scratch: str) -> None:
    """The orders end only if the sweep was killed. Then nothing of it is to remain."""
    try:
        for order in map(json.loads, orders):
            if isinstance(order, int):
                os.environ["DIGITLAB_WORKERS"] = str(order)
            else:
                commands.put(order)
    finally:
        kill_children(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)


def kill_children(process: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()


def _run(name: str, script: list[str] | None, command: str | list[str], folder: str) -> str | None:
    if script:
        return _in_this_process(script)
    for line in command if isinstance(command, list) else command.splitlines():
        done = subprocess.run(
            line,
            shell=True,
            executable=os.environ.get("SHELL") if os.name == "posix" else None,
            cwd=folder,
            env=os.environ | {"DVC_ROOT": str(Path.cwd()), "DVC_STAGE": name},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            output = done.stdout.decode(errors="replace").splitlines()[-_LINES_OF_A_CAUSE:]
            return "\n".join([f"{name}: `{line}` ended with status {done.returncode}.", *output])
    return None


def _in_this_process(words: list[str]) -> str | None:
    sys.argv = words
    try:
        runpy.run_module(words[0], run_name="__main__")
    except SystemExit as stop:
        return str(stop.code).removeprefix("error: ") if stop.code else None
    except Exception:  # a fault in the project's code: say where
        where = traceback.format_exc().splitlines()[1:][-_LINES_OF_A_CAUSE:]
        return "\n".join([f"{' '.join(words)} failed:", *where]).replace(
            f"{Path.cwd()}{os.sep}", ""
        )
    return None
