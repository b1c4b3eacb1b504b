"""Running points, which are settings of the params, and recording each as a DVC experiment."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.stage_graph import StageGraph
from digitlab.experiments.engine.stage_runner import Results, StageRunner
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.experiments.params_text import rewritten
from digitlab.project.contents import Content
from digitlab.project.dvc_internals import DvcRepository, set_params
from digitlab.project.outputs import results_file
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params, Written
from digitlab.project.programs import git


@dataclass(frozen=True)
class Point:
    prefix: str  # of its name
    label: str  # for people
    params: Params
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


class SweepRunner:
    def __init__(
        self, dvc: DvcRepository, snapshot: Snapshot, workers: WorkerPool, loop: asyncio.Runner
    ) -> None:
        if dvc.composes_params:
            raise DigitlabError(
                f"DVC is set to compose {paths.PARAMS} with Hydra, which a sweep does not do. "
                "Use `dvc exp run --queue`, or run `dvc config --unset hydra.enabled`."
            )
        self._snapshot, self._loop = snapshot, loop
        self._stages = StageRunner(dvc, snapshot, workers)
        # More than can run, so that a worker need not wait for the next point's graph.
        self._turn = asyncio.Semaphore(2 * workers.size)
        self._outputs: dict[str, Content] = {}  # of all the points so far, by hash

        self.params: Written = snapshot.read_yaml(paths.PARAMS.name)
        set_params(snapshot.project / paths.PARAMS, [])  # into the layout that -S gives it
        self._params_text = (snapshot.project / paths.PARAMS).read_bytes()
        listing = git("for-each-ref", "--format=%(refname:lstrip=4) %(objectname)", snapshot.refs)
        self._commits = dict(line.split() for line in listing.splitlines())

    def check(self, points: Iterable[Point]) -> None:
        """Take in the data of all these points now, or refuse it, before any of them runs."""
        for point in {repr(point.params.datasets): point for point in points}.values():
            self._graph(point)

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

    def restore_outputs(self) -> None:
        """Put back what a `dvc gc` has taken from the points that were recorded before it."""
        self._stages.store.restore(self._outputs.values())

    def _graph(self, point: Point) -> StageGraph:
        text = rewritten(self._params_text, point.params)
        return StageGraph(self._stages.pipelines, self._stages.sources, point.params, text)

    async def _finish(self, point: Point) -> Finished:
        async with self._turn:
            try:
                graph = self._graph(point)
                name = _name_of(point, graph.fingerprint())
                if self._is_done(name, graph):
                    return Finished(point, name, self._commits[name], done_before=True)
                results = await self._stages.results(graph, point.only, point.figures)
                # What lies behind a URL, for one, is not known until DVC has run the stage.
                unforeseen = [r.entry for stage, r in results.items() if not stage.is_predictable]
                name = _name_of(point, graph.fingerprint(), *map(repr, unforeseen))
                self._commits[name] = commit = self._record(name, point, graph, results)
            except (DigitlabError, OSError) as error:
                return Finished(
                    point, _name_of(point, repr(dict(point.params))), failure=str(error)
                )
            unmade = {out for stage in results if results[stage].waits for out in stage.outs}
            left_out = tuple(t for t in point.params.tasks if results_file(t).as_posix() in unmade)
            return Finished(point, name, commit, left_out=left_out)

    def _is_done(self, name: str, graph: StageGraph) -> bool:
        """`dvc gc` can remove an experiment's models, and keep the experiment."""
        if name not in self._commits:
            return False
        files = {stage.file for stage in graph.stages}
        locks = {file: _lock_in(self._commits[name], Path(file).parent) for file in files}
        for stage in graph.stages:
            records = locks[stage.file].stages.get(stage.name, {}).get("outs", [])
            for path, record in zip(stage.outs, records, strict=True):
                if stage.is_cached(path):
                    if not (found := self._stages.store.find(path, record)):
                        return False
                    self._outputs[found.md5] = found
        return True

    def _record(self, name: str, point: Point, graph: StageGraph, results: Results) -> str:
        files = self._stages.records(graph, results)
        for stage, result in results.items():
            for out in result.outs:
                if not stage.is_cached(out.path):
                    files |= {path: file.place.read_bytes() for path, file in out.files.items()}
        outs = [out for result in results.values() for out in result.outs]
        new = {out.md5: out for out in outs if out.md5 not in self._outputs}
        self._stages.store.restore(new.values())
        self._outputs |= new
        message = "\n".join([f"digitlab: {point.label}", "", *point.notes, ""])
        return self._snapshot.commit(name, message, graph.outputs + graph.retired, files)


def _name_of(point: Point, *inputs: str) -> str:
    prefix = re.sub(r"[^\w-]+", "-", point.prefix)
    return f"{prefix}-{digest(*inputs, *sorted(point.only + point.notes))[:9]}"


def _lock_in(commit: str, folder: Path) -> Lock:
    return Lock.parse(git("show", f"{commit}:./{(folder / paths.LOCK).as_posix()}").encode())
