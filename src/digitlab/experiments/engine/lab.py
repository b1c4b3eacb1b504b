"""Running settings of the params as named DVC experiments, from one snapshot of the project."""

import asyncio
import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from dvc.utils.serialize import dumps_yaml

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest
from digitlab.experiments.engine.maker import Maker, Result
from digitlab.experiments.engine.plan import Plan, Stage
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.sources import Sources
from digitlab.experiments.engine.store import Store
from digitlab.experiments.engine.workers import Workers
from digitlab.experiments.overrides import rewritten
from digitlab.project.outputs import results_file
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml
from digitlab.project.programs import git


@dataclass(frozen=True)
class Point:
    prefix: str  # of its name
    label: str  # for people
    params: Any
    notes: list[str]  # lines of its commit message, for `promote`
    only: list[str] = field(default_factory=list)  # the other tasks are not brought up to date
    figures: bool = False


class Finished(NamedTuple):
    point: Point
    name: str
    commit: str = ""
    done_before: bool = False
    failure: str | None = None
    left_out: tuple[str, ...] = ()  # tasks that were not up to date, under `only`


class Lab:
    def __init__(
        self, repo: Any, snapshot: Snapshot, workers: Workers, loop: asyncio.Runner
    ) -> None:
        self._repo, self._snapshot, self._loop = repo, snapshot, loop
        self._store = Store(repo, snapshot.scratch)
        self._sources = Sources(snapshot, self._store)
        self._maker = Maker(snapshot.lock.get("stages", {}), self._sources, self._store, workers)
        # More than can run, so that a worker need not wait for the next point's plan.
        self._turn = asyncio.Semaphore(2 * workers.size)
        self.params = parse_yaml(snapshot.params_text, paths.PARAMS)
        listing = git("for-each-ref", "--format=%(refname:lstrip=4) %(objectname)", snapshot.refs)
        self._done = dict(line.split() for line in listing.splitlines())

    def plan(self, params: Any) -> Plan:
        text = rewritten(self._snapshot.params_text, params)
        return Plan(self._repo, self._snapshot, self._sources, params, text)

    def check(self, points: Iterable[Point]) -> None:
        """Take in the data of all these points now, or refuse it, before any of them runs."""
        for point in {repr(point.params["datasets"]): point for point in points}.values():
            self.plan(point.params)

    def run(self, points: Iterable[Point], ahead: int | None = None) -> Iterator[Finished]:
        """Yield them in order. A point is drawn only once the one `ahead` before it was yielded."""
        coming: deque[asyncio.Task[Finished]] = deque()

        async def next_finished() -> Finished:
            return await asyncio.shield(coming.popleft())

        for point in points:
            coming.append(self._loop.get_loop().create_task(self._finish(point)))
            if len(coming) == ahead:
                yield self._loop.run(next_finished())
        while coming:
            yield self._loop.run(next_finished())

    async def _finish(self, point: Point) -> Finished:
        async with self._turn:
            name = re.sub(r"[^\w-]+", "-", point.prefix)
            try:
                plan = self.plan(point.params)
                name += f"-{digest(plan.fingerprint(), *sorted(point.only + point.notes))[:9]}"
                if name in self._done and self._is_cached(plan, self._done[name]):
                    return Finished(point, name, self._done[name], done_before=True)
                results = await self._maker.results(plan, point.only, point.figures)
                self._done[name] = commit = self._record(name, point, plan, results)
            except DigitlabError as error:
                return Finished(point, name, failure=str(error))
            unmade = {out for stage in results if results[stage].waits for out in stage.outs}
            left_out = tuple(
                t for t in point.params["tasks"] if results_file(t).as_posix() in unmade
            )
            return Finished(point, name, commit, left_out=left_out)

    def _is_cached(self, plan: Plan, commit: str) -> bool:
        """`dvc gc` can remove an experiment's models, and keep the experiment."""
        lock = parse_yaml(git("show", f"{commit}:./{paths.LOCK}"), paths.LOCK)["stages"]
        return all(
            self._store.find(path, record)
            for stage in plan.stages
            for path, record in zip(stage.outs, lock[stage.name].get("outs", []), strict=True)
            if stage.is_cached(path)
        )

    def _record(self, name: str, point: Point, plan: Plan, results: dict[Stage, Result]) -> str:
        files = {paths.PARAMS.name: plan.params_text, paths.LOCK.name: self._lock_text(results)}
        files |= self._sources.renewed
        for stage, result in results.items():
            for out in result.outs:
                if not stage.is_cached(out.path):
                    files |= {path: file.place.read_bytes() for path, file in out.files.items()}
        message = [f"digitlab: {point.label}", "", *point.notes, ""]
        return self._snapshot.commit(name, "\n".join(message), plan.outputs, files)

    def _lock_text(self, results: dict[Stage, Result]) -> bytes:
        lock = self._snapshot.lock
        # As in DVC, entries of stages that are gone stay: by them, their old outputs are cleared.
        entries = lock.get("stages", {}) | {s.name: result.entry for s, result in results.items()}
        others = {key: value for key, value in lock.items() if key != "stages"}
        parts = [
            f"  {_spelled(name)}:\n{textwrap.indent(self._store.text_of(entry), '    ')}"
            for name, entry in entries.items()
        ]
        return "".join([dumps_yaml({"schema": "2.0"} | others), "stages:\n", *parts]).encode()


@cache
def _spelled(name: str) -> str:
    """A stage's name as a key in YAML."""
    return str(dumps_yaml({name: None})).removesuffix(":\n")
