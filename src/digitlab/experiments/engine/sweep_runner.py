"""Runs the points of a sweep, and records each point as a DVC experiment.

A *point* is one setting of the params. All points run on the same *snapshot*, which is a copy of
the project that the sweep took when it started.
"""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest
from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.experiments.engine.stage_graph import StageGraph
from digitlab.experiments.engine.stage_runner import StageResults, StageRunner
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.experiments.params_text import rewrite_params
from digitlab.project.contents import HashedPath
from digitlab.project.dvc_internals import DvcRepository, set_params
from digitlab.project.outputs import results_file
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params, WrittenParams
from digitlab.project.programs import git


@dataclass(frozen=True)
class Point:
    """One setting of the params, to be run and recorded as one experiment."""

    prefix: str  # the start of the experiment's name, such as "sweep"
    label: str  # what messages call the point, such as "l2=0.1"
    params: Params
    notes: list[str]  # lines for the commit message, which `promote` reads back
    only: list[str] = field(default_factory=list)  # if given, no other task's models are trained
    figures: bool = False  # whether to run the stages that only draw


class FinishedPoint(NamedTuple):
    """What came of a point: the name and the commit of its experiment, or why it failed."""

    point: Point
    name: str
    commit: str = ""
    done_before: bool = False  # an earlier sweep had recorded the same experiment
    failure: str | None = None
    skipped_tasks: tuple[str, ...] = ()  # out-of-date tasks that `Point.only` left untrained


class SweepRunner:
    """Runs points on one snapshot of the project. `startup.open_runner` makes one.

    `params` is the snapshot's params.yaml, which the points' overrides start from.
    """

    def __init__(
        self,
        dvc: DvcRepository,
        snapshot: ProjectSnapshot,
        workers: WorkerPool,
        loop: asyncio.Runner,
    ) -> None:
        if dvc.composes_params:
            raise DigitlabError(
                f"DVC is set to compose {paths.PARAMS} with Hydra, which a sweep does not do. "
                "Use `dvc exp run --queue`, or run `dvc config --unset hydra.enabled`."
            )
        self._snapshot, self._loop = snapshot, loop
        self._stages = StageRunner(dvc, snapshot, workers)
        # More points are begun than there are workers, so that a free worker finds a stage ready.
        self._points_in_progress = asyncio.Semaphore(2 * workers.size)
        self._outputs: dict[str, HashedPath] = {}  # the outputs of all points so far, by hash

        self.params: WrittenParams = snapshot.read_yaml(paths.PARAMS.name)
        # Applying no overrides changes no value, but reformats the file as `dvc exp run -S` does.
        set_params(snapshot.project / paths.PARAMS, [])
        self._params_text = (snapshot.project / paths.PARAMS).read_bytes()
        # An experiment's ref is refs/exps/<2 hex digits>/<38 more>/<name>. lstrip leaves the name.
        listing = git("for-each-ref", "--format=%(refname:lstrip=4) %(objectname)", snapshot.refs)
        self._commits = dict(line.split() for line in listing.splitlines())  # by experiment name

    def check(self, points: Iterable[Point]) -> None:
        """Raise an error now, before any point runs, if a point's data is missing or untracked.

        Building a point's graph of stages hashes its data, which reveals such faults. Points with
        the same `datasets` read the same data, so only one of them is checked.
        """
        one_per_datasets = {repr(point.params.datasets): point for point in points}
        for point in one_per_datasets.values():
            self._graph(point)

    def run(self, points: Iterable[Point], at_once: int | None = None) -> Iterator[FinishedPoint]:
        """Run the points side by side, and yield their results in the order of `points`.

        If `at_once` is given, at most that many points are pending at a time. The next point is
        taken from `points` only after the oldest result has been yielded. A search can therefore
        choose its later points from the scores of earlier ones.
        """
        pending: deque[asyncio.Task[FinishedPoint]] = deque()

        async def oldest_pending() -> FinishedPoint:
            return await asyncio.shield(pending.popleft())

        for point in points:
            pending.append(self._loop.get_loop().create_task(self._run_point(point)))
            if len(pending) == at_once:
                yield self._loop.run(oldest_pending())
        while pending:
            yield self._loop.run(oldest_pending())

    def restore_outputs(self) -> None:
        """Put the outputs of all recorded points back into DVC's cache, if `dvc gc` removed any."""
        self._stages.store.restore(self._outputs.values())

    def _graph(self, point: Point) -> StageGraph:
        """Return the stages of dvc.yaml, filled in with this point's params."""
        params_text = rewrite_params(self._params_text, point.params)
        return StageGraph(self._stages.pipelines, self._stages.sources, point.params, params_text)

    async def _run_point(self, point: Point) -> FinishedPoint:
        """Run and record one point. A failure is returned, so that the other points go on."""
        async with self._points_in_progress:
            try:
                return await self._find_or_record(point)
            except (DigitlabError, OSError) as error:
                name = _experiment_name(point, repr(dict(point.params)))
                return FinishedPoint(point, name, failure=str(error))

    async def _find_or_record(self, point: Point) -> FinishedPoint:
        """Return the point's experiment, after running its stages if it does not exist yet."""
        graph = self._graph(point)
        fingerprint = graph.fingerprint()
        name = _experiment_name(point, fingerprint)
        if self._is_done(name, graph):
            return FinishedPoint(point, name, self._commits[name], done_before=True)

        results = await self._stages.results(graph, point.only, point.figures)
        # Some inputs, such as the data behind a URL, are known only once DVC has run their stage.
        late_inputs = [
            repr(results[stage].entry) for stage in results if not stage.has_known_inputs
        ]
        name = _experiment_name(point, fingerprint, *late_inputs)
        self._commits[name] = self._commit(name, point, graph, results)

        skipped = {out for stage in results if results[stage].was_skipped for out in stage.outs}
        tasks = [task for task in point.params.tasks if results_file(task).as_posix() in skipped]
        return FinishedPoint(point, name, self._commits[name], skipped_tasks=tuple(tasks))

    def _is_done(self, name: str, graph: StageGraph) -> bool:
        """Return whether the experiment `name` exists, and DVC's cache still has all its outputs.

        The outputs that are found are remembered, so that `restore_outputs` covers them too.
        """
        if name not in self._commits:
            return False
        pipelines = {stage.file for stage in graph.stages}
        locks = {file: _lock_in(self._commits[name], Path(file).parent) for file in pipelines}
        for stage in graph.stages:
            records = locks[stage.file].stages.get(stage.name, {}).get("outs", [])
            for path, record in zip(stage.outs, records, strict=True):
                if stage.is_cached(path):
                    output = self._stages.store.find(path, record)
                    if not output:
                        return False
                    self._outputs[output.md5] = output
        return True

    def _commit(self, name: str, point: Point, graph: StageGraph, results: StageResults) -> str:
        """Record the point's results as the experiment `name`, and return its commit's hash."""
        # Git gets params.yaml, DVC's own files, and the outputs that are marked `cache: false`.
        files = self._stages.dvc_files(graph, results)
        for stage, result in results.items():
            for out in result.outs:
                if not stage.is_cached(out.path):
                    files |= {path: file.location.read_bytes() for path, file in out.files.items()}

        outputs = [out for result in results.values() for out in result.outs]
        new_outputs = {out.md5: out for out in outputs if out.md5 not in self._outputs}
        self._stages.store.restore(new_outputs.values())  # in case `dvc gc` has run meanwhile
        self._outputs |= new_outputs

        message = "\n".join([f"digitlab: {point.label}", "", *point.notes, ""])
        return self._snapshot.commit(name, message, graph.outputs + graph.obsolete, files)


def _experiment_name(point: Point, *inputs: str) -> str:
    """Name a point by its prefix and a hash of `inputs`, so that a rerun gets the same name."""
    prefix = re.sub(r"[^\w-]+", "-", point.prefix)
    return f"{prefix}-{digest(*inputs, *sorted(point.only + point.notes))[:9]}"


def _lock_in(commit: str, folder: Path) -> Lock:
    """Read the dvc.lock that a commit has in `folder`."""
    return Lock.parse(git("show", f"{commit}:./{(folder / paths.LOCK).as_posix()}").encode())
