"""Getting each stage's outputs: from dvc.lock, from the run cache, or by having it run, once.

A worker runs our own scripts directly. Any other stage is run by the real DVC, in a new copy of the
snapshot that has everything that `dvc exp run` would have made by then.
"""

import asyncio
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.definitions import MAIN, Pipelines, Stage
from digitlab.experiments.engine.lock_text import entry_text, lock_text
from digitlab.experiments.engine.placeholders import NOTE, placeholder
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.sources import Sources
from digitlab.experiments.engine.stage_graph import StageGraph
from digitlab.experiments.engine.store import Store
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.experiments.engine.workspaces import Workspace, new_repository
from digitlab.project.contents import Content, overlap
from digitlab.project.dvc_internals import DvcRepository, run_key
from digitlab.project.leftovers import retired_stages
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock, LockEntry


class StageResult(NamedTuple):
    outs: list[Content]
    entry: LockEntry

    @property
    def waits(self) -> bool:
        """Whether the stage is left for a later `dvc repro`."""
        return bool(self.entry.get("cmd") == NOTE)


Results = Mapping[Stage, StageResult]


class _Request(NamedTuple):
    """A stage of one point, with all that it is run on."""

    stage: Stage
    graph: StageGraph
    deps: list[Content]
    earlier: Results
    params_text: bytes


class StageRunner:
    def __init__(self, dvc: DvcRepository, snapshot: Snapshot, workers: WorkerPool) -> None:
        self._dvc, self._snapshot, self._workers = dvc, snapshot, workers
        self.store = Store(dvc.cache, snapshot.scratch)
        self.sources = Sources(dvc, snapshot, self.store)
        self.pipelines = Pipelines(dvc, snapshot)
        # Both are by a stage's key, so that points with the same inputs to it share its result.
        self._found: dict[str, list[Content] | None] = {}
        self._running: dict[str, asyncio.Task[StageResult]] = {}

    async def results(self, graph: StageGraph, only: list[str], figures: bool) -> Results:
        """Stages that do not depend on one another run side by side."""
        wanted = graph.wanted(only, figures)
        coming: dict[Stage, asyncio.Task[StageResult]] = {}

        async def result(stage: Stage) -> StageResult:
            earlier = {other: await coming[other] for other in graph.awaited_by(stage)}
            made = [out for result in earlier.values() for out in result.outs]
            deps = [_dep(graph, path, made) for path in stage.deps]
            request = _Request(stage, graph, deps, earlier, graph.params_text)
            return await self._result(request, stage in wanted, only)

        coming.update((stage, asyncio.create_task(result(stage))) for stage in graph.stages)
        await asyncio.gather(*coming.values(), return_exceptions=True)
        return {stage: task.result() for stage, task in coming.items()}

    async def _result(self, request: _Request, wanted: bool, only: list[str]) -> StageResult:
        stage, graph = request.stage, request.graph
        if any(request.earlier[feeder].waits for feeder in graph.feeders[stage]):
            if not (wanted and stage.script and stage in graph.of_tasks(only)):
                return self._waiting(stage)
            # It joins the tasks' scores, and `--only` left some out. DVC is to run it again.
            partial = request._replace(params_text=_params_of_finished_tasks(request))
            return self._waiting(stage, await self._run_script(partial))

        key = run_key(stage.entry(request.deps))
        if stage.is_predictable and (outs := self._find(stage, key)) is not None:
            return StageResult(outs, stage.entry(request.deps, outs))
        if not wanted:
            return self._waiting(stage)
        if stage.always_runs:
            return await self._run(request)
        if (key := f"{stage.address} {stage.definition} {key}") not in self._running:
            self._running[key] = asyncio.create_task(self._run(request))
        return await self._running[key]

    def _find(self, stage: Stage, key: str) -> list[Content] | None:
        if key not in self._found:
            locked = self.pipelines.locked(stage)
            entry = locked if run_key(locked) == key else self.store.cached_run(key)
            self._found[key] = self._recorded_outs(stage, entry) if entry else None
        return self._found[key]

    def _recorded_outs(self, stage: Stage, entry: LockEntry) -> list[Content] | None:
        """The outputs that an entry names, if they are all still to be had."""
        records = {record["path"]: record for record in entry.get("outs", [])}
        outs = []
        for path, spelled in stage.outs.items():
            if not stage.is_cached(path):
                self.sources.in_workspace(path)  # only the workspace may have it
            if (found := self.store.find(path, records.get(spelled, {}))) is None:
                return None
            outs.append(found)
        return outs

    async def _run(self, request: _Request) -> StageResult:
        stage = request.stage
        if not stage.script:
            return await self._run_with_dvc(request)
        outs = await self._run_script(request)
        entry = stage.entry(request.deps, outs)
        if not stage.persistent_outs:  # DVC's own rule
            self.store.remember_run(entry, entry_text(entry))
        return StageResult(outs, entry)

    async def _run_script(self, request: _Request) -> list[Content]:
        stage = request.stage
        assert stage.script
        inputs = [*self._inputs(request), *self._in_workspace(stage.persistent_outs)]
        if paths.EX3.as_posix() in stage.outs:  # the one source that dvc.yaml does not list
            inputs.append(self.sources.at(paths.MNIST.as_posix()))
        # Our scripts look up only the outputs' hashes. JSON is YAML, and quicker to write.
        earlier = [(s.address, r.entry.get("outs", [])) for s, r in request.earlier.items()]
        lock = json.dumps({"stages": {name: {"outs": outs} for name, outs in earlier}}).encode()

        async with self._workers.one(request.graph.number) as worker:
            workspace = worker.workspace
            workspace.clear(stage.outs)
            workspace.provide(inputs)
            workspace.write({paths.PARAMS.name: request.params_text, paths.LOCK.name: lock})
            # `validate` asks whether the data exists. Only the stage that reads it gets a copy.
            workspace.pretend_to_have(each.path for each in request.graph.params.datasets.values())
            try:
                await worker.run_script(stage.name, stage.script)
                return self._collect(request, workspace)
            finally:
                workspace.clear(stage.outs)

    async def _run_with_dvc(self, request: _Request) -> StageResult:
        stage, graph = request.stage, request.graph
        finished = {each: result for each, result in request.earlier.items() if not result.waits}
        made = [out for result in finished.values() for out in result.outs]
        # With its old outputs in place, DVC can find that the stage is up to date.
        inputs = [*self._inputs(request), *self._in_workspace(stage.outs)]

        async with self._workers.one(graph.number) as worker:
            with new_repository(self._snapshot) as workspace:
                self._dvc.share_settings(workspace.project)
                workspace.clear([*graph.retired, *stage.outs, *(out.path for out in made)])
                workspace.provide(inputs)
                workspace.write(self.records(graph, finished))
                await worker.run_dvc(stage.address, workspace)
                lock = Lock.read((workspace.project / stage.file).parent)
                outs = self._collect(request, workspace)
                return StageResult(outs, lock.stages.get(stage.name, {}))

    def records(self, graph: StageGraph, results: Results) -> dict[str, bytes]:
        """The files that tell DVC of these results: params.yaml, the locks and any .dvc files."""
        files = {paths.PARAMS.name: graph.params_text, **self.sources.renewed}
        for pipeline, old in self.pipelines.locks.items():
            if new := {s.name: r.entry for s, r in results.items() if s.file == pipeline}:
                retired = retired_stages(old, graph.params) if pipeline == MAIN else []
                lock = Path(pipeline).with_name(paths.LOCK.name).as_posix()
                files[lock] = lock_text(old, new, retired)
        return files

    def _inputs(self, request: _Request) -> list[Content]:
        """A stage's deps. One that runs the user's code gets all else that DVC would have there."""
        if not request.graph.runs_users_code(request.stage):
            return request.deps
        made = [out for each in request.earlier.values() if not each.waits for out in each.outs]
        return [*self.sources.all_added_data(), *request.deps, *made]

    def _in_workspace(self, outs: Iterable[str]) -> list[Content]:
        return [found for out in outs if (found := self.sources.in_workspace(out))]

    def _collect(self, request: _Request, workspace: Workspace) -> list[Content]:
        """Put what a stage has written into the cache."""
        for dep in request.deps:
            if not self._snapshot.holds(dep.path):
                self.sources.require_unchanged(dep)
        for path in request.stage.outs:
            if not (workspace.project / path).exists():
                raise DigitlabError(f"{request.stage.address} did not write {path}.")
        return [self.store.add(Content.read(workspace.project, out)) for out in request.stage.outs]

    def _waiting(self, stage: Stage, outs: list[Content] | None = None) -> StageResult:
        """The entry has no deps and not the stage's command, so `dvc repro` will run the stage."""
        # DVC hands a persistent output back to its stage, so a user's must stay what it is.
        kept = {each.path: each for each in self._in_workspace(stage.users_persistent_outs)}
        outs = outs or [kept.get(path) or placeholder(self.store, path) for path in stage.outs]
        return StageResult(outs, {"cmd": NOTE, "outs": stage.entry([], outs).get("outs", [])})


def _dep(graph: StageGraph, path: str, made: list[Content]) -> Content:
    """A dep may be a source, an output, a part of one, or a folder that holds some of each."""
    return Content.gathered(
        path, [graph.sources[path], *(o for o in made if overlap(o.path, path))]
    )


def _params_of_finished_tasks(request: _Request) -> bytes:
    graph, params = request.graph, request.graph.params
    waiting = {stage for stage, result in request.earlier.items() if result.waits}
    tasks = {n: t.written for n, t in params.tasks.items() if not graph.of_tasks([n]) & waiting}
    models = {name: model.written for name, model in params.models.items() if model.task in tasks}
    headline = params.headline if params.headline in models else next(reversed(models), None)
    return json.dumps({**params, "tasks": tasks, "models": models, "headline": headline}).encode()
