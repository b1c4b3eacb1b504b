"""The pool of processes that run stages side by side. Each has a workspace of its own."""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from operator import itemgetter

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import kill_descendants, usable_cores
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.worker_process import ended
from digitlab.experiments.engine.workspaces import Workspace
from digitlab.project.programs import stage_environment

# Importing `stages` puts the copy's own src/ first, as it does for DVC.
_START = (
    "import sys, stages; from digitlab.experiments.engine.worker_process import serve; "
    "serve(sys.argv[1])"
)
_PAUSE = 0.003  # seconds in which a stage's followers can ask for the worker that it has left
# glibc would hand each fit's arrays back to the system, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_SECONDS_BETWEEN_LINES = 20


class Worker:
    def __init__(self, snapshot: Snapshot) -> None:
        self.workspace = Workspace(snapshot)
        self._log, self._is_ready = self.workspace.home / "log", False
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(snapshot.scratch)],
                cwd=self.workspace.project,
                env=_KEEP_MEMORY | stage_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers
            )

    async def ready(self) -> None:
        if not self._is_ready:
            await self._answer("the imports")
            self._is_ready = True

    async def run_script(self, name: str, script: list[str]) -> None:
        """Run one of our stages in the worker's own workspace."""
        job = {"name": name, "folder": str(self.workspace.project), "script": script}
        self.tell(job | {"environment": stage_environment()})
        await self._answer(name)

    async def run_dvc(self, name: str, workspace: Workspace) -> None:
        """Have DVC bring one stage up to date."""
        environment = stage_environment() | {"DVC_SITE_CACHE_DIR": str(workspace.home / "dvc")}
        arguments = ["repro", "--single-item", name]
        job = {"name": name, "folder": str(workspace.project), "dvc": arguments}
        self.tell(job | {"environment": environment})
        await self._answer(name)

    def tell(self, order: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # it has ended, which `_answer` reports
            self.process.stdin.write(f"{json.dumps(order)}\n".encode())

    async def _answer(self, name: str) -> None:
        assert self.process.stdout
        coming = asyncio.create_task(asyncio.to_thread(self.process.stdout.readline))
        shown = self._last_line()
        while not (await asyncio.wait([coming], timeout=_SECONDS_BETWEEN_LINES))[0]:
            if (line := self._last_line()) != shown:  # a long stage's progress
                print(f"  {(shown := line)}", file=sys.stderr, flush=True)
        if not (answer := coming.result()):
            raise DigitlabError(f"{ended(name, self.process.wait())} {self._last_line()}")
        if failure := json.loads(answer):
            raise DigitlabError(failure)

    def _last_line(self) -> str:
        return "".join(self._log.read_text("utf-8", "replace").splitlines()[-1:])

    def stop(self) -> None:
        with self.process:
            if self.process.poll() is None:
                kill_descendants(self.process.pid)
                self.process.kill()


class WorkerPool:
    """At most `size` of them, started as they are needed. The busy ones share the cores."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._idle, self._busy = [Worker(snapshot)], list[Worker]()
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    def allow(self, size: int) -> None:
        self.size = self._free = size
        if size > 1:  # it warms up while the arguments are checked
            self._idle.insert(0, Worker(self._snapshot))

    @asynccontextmanager
    async def one(self, rank: int) -> AsyncIterator[Worker]:
        """The lowest rank is served first, so a point is finished before the next is begun."""
        loop = asyncio.get_running_loop()
        self._waiting.append((rank, turn := loop.create_future()))
        loop.call_soon(self._hand_out)
        await turn
        try:
            self._busy.append(worker := self._idle.pop() if self._idle else Worker(self._snapshot))
            self._hand_out()
            try:
                await worker.ready()
                yield worker
            finally:
                self._busy.remove(worker)
                self._idle += [worker] if worker.process.poll() is None else []
        finally:
            self._free += 1
            loop.call_later(_PAUSE, self._hand_out)

    def _hand_out(self) -> None:
        self._waiting.sort(key=itemgetter(0))
        while self._waiting and self._free > 0:
            self._free -= 1
            self._waiting.pop(0)[1].set_result(None)
        for worker in self._busy:
            worker.tell(max(1, usable_cores() // (self.size - self._free)))

    def stop(self) -> None:
        self._waiting.clear()
        for worker in self._idle + self._busy:
            worker.stop()
