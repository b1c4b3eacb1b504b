"""The pool of worker processes that run a sweep's DVC stages side by side.

This module runs in the sweep's main process. It sends each worker its jobs as lines of JSON on the
worker's stdin, and reads one line of reply for each job: null, or the message of a failure.
`worker_process.py` has the code that runs inside a worker.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from operator import itemgetter

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import kill_descendants, usable_cores
from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.experiments.engine.working_copies import WorkingCopy
from digitlab.project.programs import exit_message, stage_environment

# Importing `stages` puts the working copy's own src/ first on the path, as it does under DVC.
_WORKER_PROGRAM = (
    "import sys, stages; from digitlab.experiments.engine.worker_process import serve; "
    "serve(sys.argv[1])"
)
# A worker that has finished a stage is lent again only after this many seconds. The pause lets the
# same experiment's next stage join the queue, where it goes ahead of later experiments' stages.
_HANDOVER_SECONDS = 0.003
# These variables make glibc keep freed memory for reuse. Otherwise it would return each fit's
# arrays to the system, and the next fit would be slowed by page faults.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_SECONDS_BETWEEN_PROGRESS_LINES = 20


class Worker:
    """One worker process, with the working copy of the project in which it runs scripts."""

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self.working_copy = WorkingCopy(snapshot)
        self._log = self.working_copy.parent / "log"
        self._is_ready = False
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_PROGRAM, str(snapshot.scratch)],
                cwd=self.working_copy.project,
                env=_KEEP_MEMORY | stage_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # so that Ctrl-C reaches only the sweep, not its workers
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def wait_until_ready(self) -> None:
        """Wait until the worker has finished its imports."""
        if not self._is_ready:
            await self._wait_for_reply("the imports")
            self._is_ready = True

    async def run_script(self, stage: str, script: list[str]) -> None:
        """Run a stage's script, which is [module, *arguments], in the worker's working copy."""
        await self._run_job(stage, script, self.working_copy, {}, is_script=True)

    async def run_dvc(self, stage: str, copy: WorkingCopy) -> None:
        """Run `dvc repro` in `copy` for this stage alone, without the stages that it depends on."""
        command = ["dvc", "repro", "--single-item", stage]
        variables = {"DVC_SITE_CACHE_DIR": str(copy.parent / "dvc")}
        await self._run_job(stage, command, copy, variables, is_script=False)

    def allow_cores(self, count: int) -> None:
        """Tell the worker how many cores its stage may use from now on."""
        self._send(count)

    def stop(self) -> None:
        """Kill the worker, and any stage that it is running."""
        with self._process:
            if self.is_alive:
                kill_descendants(self._process.pid)
                self._process.kill()

    async def _run_job(
        self,
        stage: str,
        command: list[str],
        copy: WorkingCopy,
        variables: dict[str, str],
        is_script: bool,
    ) -> None:
        """Have the worker run `python -m <command>` in `copy`, and wait until it has finished.

        `stage` names the job in error messages, and `variables` are added to its environment.
        `is_script` says that the command is one of digitlab's own stage scripts, which the worker
        may run in a fork of itself instead of in a new Python.
        """
        job = {
            "name": stage,
            "command": command,
            "is_script": is_script,
            "folder": str(copy.project),
            "environment": stage_environment() | variables,
        }
        self._send(job)
        await self._wait_for_reply(stage)

    def _send(self, request: object) -> None:
        """Write a job, or a number of cores, to the worker's stdin as one line of JSON."""
        assert self._process.stdin
        with suppress(OSError):  # the worker has died, which `_wait_for_reply` reports
            self._process.stdin.write(f"{json.dumps(request)}\n".encode())

    async def _wait_for_reply(self, job_name: str) -> None:
        """Wait until the worker's job ends, and raise an error if it failed.

        While a long job runs, the last line of its output is printed now and then.
        """
        assert self._process.stdout
        reading = asyncio.create_task(asyncio.to_thread(self._process.stdout.readline))
        shown = self._last_log_line()
        while True:
            await asyncio.wait([reading], timeout=_SECONDS_BETWEEN_PROGRESS_LINES)
            if reading.done():
                break
            if (line := self._last_log_line()) != shown:
                print(f"  {line}", file=sys.stderr, flush=True)
                shown = line
        reply = reading.result()
        if not reply:  # the worker itself has died
            status = self._process.wait()
            raise DigitlabError(f"{exit_message(job_name, status)} {self._last_log_line()}")
        if failure := json.loads(reply):
            raise DigitlabError(failure)

    def _last_log_line(self) -> str:
        lines = self._log.read_text("utf-8", "replace").splitlines()
        return lines[-1] if lines else ""


class WorkerPool:
    """Lends out up to `size` workers at a time, and divides the cores among the busy ones.

    The constructor starts the first worker, and `set_size` starts a second. Any further workers are
    started only when they are needed.
    """

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._snapshot = snapshot
        self._idle = [Worker(snapshot)]
        self._busy: list[Worker] = []
        # For each waiting call of `borrow`: its priority, and a future that ends its wait.
        self._queue: list[tuple[int, asyncio.Future[None]]] = []
        self.size = self._free_slots = 1

    def set_size(self, size: int) -> None:
        """Set how many workers may be busy at once. Call this before the first `borrow`."""
        self.size = self._free_slots = size
        if size > 1:  # a second worker can do its imports while the sweep checks its arguments
            self._idle.insert(0, Worker(self._snapshot))

    @asynccontextmanager
    async def borrow(self, priority: int) -> AsyncIterator[Worker]:
        """Wait for a free worker, and lend it for the `with` block.

        The caller with the lowest `priority` is served first. The sweep passes each experiment's
        serial number, so that earlier experiments finish before later ones.
        """
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        self._queue.append((priority, turn))
        loop.call_soon(self._assign_slots_and_cores)
        await turn
        try:
            worker = self._idle.pop() if self._idle else Worker(self._snapshot)
            self._busy.append(worker)
            self._assign_slots_and_cores()
            try:
                await worker.wait_until_ready()
                yield worker
            finally:
                self._busy.remove(worker)
                if worker.is_alive:
                    self._idle.append(worker)
        finally:
            self._free_slots += 1
            loop.call_later(_HANDOVER_SECONDS, self._assign_slots_and_cores)

    def stop(self) -> None:
        """Kill all the workers."""
        self._queue.clear()
        for worker in self._idle + self._busy:
            worker.stop()

    def _assign_slots_and_cores(self) -> None:
        """Wake one waiting `borrow` call for each free slot, and divide the cores anew.

        The pool has `size` slots, and each borrowed worker takes one. The calls with the lowest
        priority number are woken first. Each busy worker then gets an equal part of the cores.
        """
        self._queue.sort(key=itemgetter(0))
        while self._queue and self._free_slots > 0:
            self._free_slots -= 1
            _, turn = self._queue.pop(0)
            turn.set_result(None)
        slots_in_use = self.size - self._free_slots
        for worker in self._busy:
            worker.allow_cores(max(1, usable_cores() // slots_in_use))
