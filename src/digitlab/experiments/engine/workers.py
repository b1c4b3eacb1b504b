"""Processes that run stages side by side, each in a copy of the snapshot."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import usable_cores
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.warm import kill_children
from digitlab.project.contents import Content, remove, within
from digitlab.project.pipeline import paths

# Importing `stages` puts the copy's own src/ first, as it does for DVC.
_START = "import sys, stages; from digitlab.experiments.engine import warm; warm.serve(sys.argv[1])"
_PAUSE = 0.003  # seconds in which a stage's followers can ask for the worker that it has left
# glibc would hand each fit's arrays back to the system, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_SECONDS_BETWEEN_LINES = 20


class Worker:
    def __init__(self, snapshot: Snapshot) -> None:
        home = Path(tempfile.mkdtemp(dir=snapshot.scratch))
        self.project = (
            shutil.copytree(snapshot.root, home / "copy", symlinks=True) / snapshot.prefix
        )
        self._placed: dict[str, str] = {}  # the files that we put there, and their hashes
        self._log = home / "log"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(snapshot.scratch)],
                cwd=self.project,
                env=_KEEP_MEMORY | dict(os.environ) | {"PATH": path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers
            )

    def set_up(self, params: Any, text: bytes, entries: dict[str, Any]) -> None:
        (self.project / paths.PARAMS).write_bytes(text)
        lock = json.dumps({"schema": "2.0", "stages": entries})
        (self.project / paths.LOCK).write_text(lock, encoding="utf-8")
        # `validate` asks whether the data exists. Only the stage that reads it gets a copy.
        for dataset in params["datasets"].values():
            place = Path(os.path.normpath(self.project / dataset["path"]))
            if place.is_relative_to(self.project) and not place.exists():
                place.mkdir(parents=True)

    def place(self, content: Content) -> None:
        """Bring a dep into the copy, in place of what an earlier point had there."""
        self.clear(n for n in self._placed if within(n, content.path) and n not in content.files)
        for name, file in content.files.items():
            if self._placed.get(name) != file.md5:
                remove(target := self.project / name)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.place, target)
                target.chmod(0o755 if file.executable else 0o644)
                self._placed[name] = file.md5
        if not content.is_file:
            (self.project / content.path).mkdir(parents=True, exist_ok=True)

    def clear(self, places: Iterable[str]) -> None:
        for path in list(places):
            remove(self.project / path)
            self._placed = {n: md5 for n, md5 in self._placed.items() if not within(n, path)}

    def tell(self, order: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # it has ended, which `run` reports
            self.process.stdin.write(f"{json.dumps(order)}\n".encode())

    async def run(self, name: str, definition: dict[str, Any], script: list[str] | None) -> None:
        assert self.process.stdout
        command, folder = definition["cmd"], definition.get("wdir", ".")
        self.tell({"name": name, "script": script, "command": command, "folder": folder})
        coming = asyncio.create_task(asyncio.to_thread(self.process.stdout.readline))
        shown = self._last_line()
        while not (await asyncio.wait([coming], timeout=_SECONDS_BETWEEN_LINES))[0]:
            if (line := self._last_line()) != shown:  # a long stage's progress
                print(f"  {(shown := line)}", file=sys.stderr, flush=True)
        if not (answer := coming.result()):
            status = self.process.wait()
            cause = "Did memory run out?" if status < 0 else self._last_line()
            raise DigitlabError(f"the process that ran {name} ended with status {status}. {cause}")
        if failure := json.loads(answer):
            raise DigitlabError(failure)

    def _last_line(self) -> str:
        return "".join(self._log.read_text("utf-8", "replace").splitlines()[-1:])

    def stop(self) -> None:
        with self.process:
            if self.process.poll() is None:
                kill_children(self.process.pid)
                self.process.kill()


class Workers:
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
