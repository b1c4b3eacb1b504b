"""Gets the outputs of each stage of a point: from dvc.lock, from DVC's run cache, or by running it.

A worker runs digitlab's own scripts directly. Any other stage is run by the real DVC, in a new copy
of the snapshot that has everything that `dvc exp run` would have made by then. Points that give a
stage the same inputs share one run of it.
"""

import asyncio
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.definitions import MAIN_PIPELINE, Pipelines, Stage
from digitlab.experiments.engine.lock_text import entry_text, lock_text
from digitlab.experiments.engine.placeholders import NOT_MADE_YET, placeholder
from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.experiments.engine.sources import Sources
from digitlab.experiments.engine.stage_graph import StageGraph
from digitlab.experiments.engine.store import OutputStore
from digitlab.experiments.engine.workers import WorkerPool
from digitlab.experiments.engine.working_copies import WorkingCopy, temporary_repository
from digitlab.project.contents import HashedPath, overlap
from digitlab.project.dvc_internals import DvcRepository, run_key
from digitlab.project.leftovers import obsolete_stages
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock, LockEntry


class StageResult(NamedTuple):
    """A stage's outputs, which are in DVC's cache, and its entry for the point's dvc.lock."""

    outs: list[HashedPath]
    entry: LockEntry

    @property
    def was_skipped(self) -> bool:
        """Whether the sweep left the stage for a later `dvc repro`."""
        return bool(self.entry.get("cmd") == NOT_MADE_YET)


StageResults = Mapping[Stage, StageResult]


class _StageRequest(NamedTuple):
    """One stage of one point, with everything that is needed to run it."""

    stage: Stage
    graph: StageGraph
    deps: list[HashedPath]
    earlier: StageResults  # the results of the stage's prerequisites
    params_text: bytes

    @property
    def earlier_outputs(self) -> list[HashedPath]:
        """The outputs of the prerequisites, without the placeholders of those that were skipped."""
        results = [result for result in self.earlier.values() if not result.was_skipped]
        return [out for result in results for out in result.outs]


class StageRunner:
    """Finds or makes the results of stages, for all the points of one sweep."""

    def __init__(self, dvc: DvcRepository, snapshot: ProjectSnapshot, workers: WorkerPool) -> None:
        self._dvc, self._snapshot, self._workers = dvc, snapshot, workers
        self.store = OutputStore(dvc.cache, snapshot.scratch)
        self.sources = Sources(dvc, snapshot, self.store)
        self.pipelines = Pipelines(dvc, snapshot)
        # Both are keyed by a stage's inputs, so that points with the same inputs share a result.
        self._looked_up: dict[str, list[HashedPath] | None] = {}
        self._runs: dict[str, asyncio.Task[StageResult]] = {}

    async def results(self, graph: StageGraph, only: list[str], figures: bool) -> StageResults:
        """Return the result of every stage of a point. Independent stages run side by side.

        `only` and `figures` choose which stages may be skipped: see `StageGraph.required_stages`.
        """
        required = graph.required_stages(only, figures)
        pending: dict[Stage, asyncio.Task[StageResult]] = {}

        async def result_of(stage: Stage) -> StageResult:
            earlier = {other: await pending[other] for other in graph.prerequisites(stage)}
            outputs = [out for result in earlier.values() for out in result.outs]
            deps = [_hashed_dep(path, graph, outputs) for path in stage.deps]
            request = _StageRequest(stage, graph, deps, earlier, graph.params_text)
            return await self._find_run_or_skip(request, stage in required, only)

        for stage in graph.stages:
            pending[stage] = asyncio.create_task(result_of(stage))
        await asyncio.gather(*pending.values(), return_exceptions=True)
        return {stage: task.result() for stage, task in pending.items()}

    def dvc_files(self, graph: StageGraph, results: StageResults) -> dict[str, bytes]:
        """Return the files that tell DVC of these results: params.yaml, locks and .dvc files."""
        files = {paths.PARAMS.name: graph.params_text, **self.sources.updated_dvc_files}
        for pipeline, old_lock in self.pipelines.locks.items():
            stages = [stage for stage in results if stage.file == pipeline]
            if not stages:
                continue
            entries = {stage.name: results[stage].entry for stage in stages}
            dropped = obsolete_stages(old_lock, graph.params) if pipeline == MAIN_PIPELINE else []
            lock_file = Path(pipeline).with_name(paths.LOCK.name).as_posix()
            files[lock_file] = lock_text(old_lock, entries, dropped)
        return files

    async def _find_run_or_skip(
        self, request: _StageRequest, required: bool, only: list[str]
    ) -> StageResult:
        """Reuse an earlier run of the stage if there is one. If not, run it if it is `required`."""
        stage, graph = request.stage, request.graph
        if any(request.earlier[producer].was_skipped for producer in graph.producers[stage]):
            if not (required and stage.script and stage in graph.stages_of_tasks(only)):
                return self._skipped(stage)
            # The stage joins all tasks' scores, but `--only` has left some tasks out. It is run on
            # the others, and still marked as skipped so that `dvc repro` will run it again.
            partial = request._replace(params_text=_params_without_skipped_tasks(request))
            return self._skipped(stage, await self._run_script(partial))

        key = run_key(stage.lock_entry(request.deps))
        outs = self._look_up(stage, key) if stage.has_known_inputs else None
        if outs is not None:
            return StageResult(outs, stage.lock_entry(request.deps, outs))
        if not required:
            return self._skipped(stage)
        if stage.always_runs:
            return await self._run(request)
        shared_key = f"{stage.address} {stage.definition} {key}"
        if shared_key not in self._runs:
            self._runs[shared_key] = asyncio.create_task(self._run(request))
        return await self._runs[shared_key]

    def _look_up(self, stage: Stage, key: str) -> list[HashedPath] | None:
        """Return the outputs that dvc.lock or the run cache has for this `run_key`, or None."""
        if key not in self._looked_up:
            locked = self.pipelines.locked_entry(stage)
            entry = locked if run_key(locked) == key else self.store.cached_run(key)
            self._looked_up[key] = self._cached_outputs(stage, entry) if entry else None
        return self._looked_up[key]

    def _cached_outputs(self, stage: Stage, entry: LockEntry) -> list[HashedPath] | None:
        """Return the outputs that a lock entry names, or None if the cache lacks any of them."""
        records = {record["path"]: record for record in entry.get("outs", [])}
        outs = []
        for path, spelling in stage.outs.items():
            if not stage.is_cached(path):
                self.sources.from_workspace(path)  # this puts the workspace's version in the cache
            out = self.store.find(path, records.get(spelling, {}))
            if out is None:
                return None
            outs.append(out)
        return outs

    async def _run(self, request: _StageRequest) -> StageResult:
        """Run a stage, and record it in DVC's run cache as DVC would."""
        stage = request.stage
        if not stage.script:
            return await self._run_with_dvc(request)
        outs = await self._run_script(request)
        entry = stage.lock_entry(request.deps, outs)
        if not stage.persistent_outs:  # DVC never puts such a stage into the run cache
            self.store.remember_run(entry, entry_text(entry))
        return StageResult(outs, entry)

    async def _run_script(self, request: _StageRequest) -> list[HashedPath]:
        """Have a worker run one of digitlab's own scripts, and return the stage's outputs."""
        stage, graph = request.stage, request.graph
        assert stage.script
        inputs = [*self._inputs(request), *self._from_workspace(stage.persistent_outs)]
        if paths.EX3.as_posix() in stage.outs:  # MNIST is the one input that dvc.yaml does not list
            inputs.append(self.sources.read(paths.MNIST.as_posix()))
        files = {
            paths.PARAMS.name: request.params_text,
            paths.LOCK.name: _lock_of_outputs(request.earlier),
        }

        async with self._workers.borrow(priority=graph.number) as worker:
            copy = worker.working_copy
            copy.remove(stage.outs)
            copy.set_inputs(inputs)
            copy.write(files)
            # `validate` checks that each dataset exists, but only `ingest` is given the real files.
            copy.make_missing_folders(dataset.path for dataset in graph.params.datasets.values())
            try:
                await worker.run_script(stage.name, stage.script)
                return self._store_outputs(request, copy)
            finally:
                copy.remove(stage.outs)

    async def _run_with_dvc(self, request: _StageRequest) -> StageResult:
        """Have the real DVC bring a stage up to date, in a temporary repository."""
        stage, graph = request.stage, request.graph
        finished = {
            other: result for other, result in request.earlier.items() if not result.was_skipped
        }
        earlier_outputs = [out.path for out in request.earlier_outputs]
        # With the stage's old outputs in place, DVC can find that it is up to date.
        inputs = [*self._inputs(request), *self._from_workspace(stage.outs)]

        async with self._workers.borrow(priority=graph.number) as worker:
            with temporary_repository(self._snapshot) as copy:
                self._dvc.share_settings(copy.project)
                copy.remove([*graph.obsolete, *stage.outs, *earlier_outputs])
                copy.set_inputs(inputs)
                copy.write(self.dvc_files(graph, finished))
                await worker.run_dvc(stage.address, copy)
                lock = Lock.read((copy.project / stage.file).parent)
                outs = self._store_outputs(request, copy)
                return StageResult(outs, lock.stages.get(stage.name, {}))

    def _inputs(self, request: _StageRequest) -> list[HashedPath]:
        """Return the files to put in place for a stage, which are usually just its deps.

        The user's own code may read more, so it gets all that it would find under `dvc exp run`.
        """
        if not request.graph.runs_users_code(request.stage):
            return request.deps
        return [*self.sources.all_added_data(), *request.deps, *request.earlier_outputs]

    def _from_workspace(self, outs: Iterable[str]) -> list[HashedPath]:
        """Return those of these outputs that exist in the user's workspace, as they are there."""
        versions = (self.sources.from_workspace(out) for out in outs)
        return [version for version in versions if version]

    def _store_outputs(self, request: _StageRequest, copy: WorkingCopy) -> list[HashedPath]:
        """Put the outputs that a stage has just written in `copy` into DVC's cache."""
        for dep in request.deps:
            if not self._snapshot.contains(dep.path):
                self.sources.require_unchanged(dep)
        for path in request.stage.outs:
            if not (copy.project / path).exists():
                raise DigitlabError(f"{request.stage.address} did not write {path}.")
        return [self.store.add(HashedPath.read(copy.project, out)) for out in request.stage.outs]

    def _skipped(self, stage: Stage, outs: list[HashedPath] | None = None) -> StageResult:
        """Return the result of a skipped stage, with placeholders as outputs unless given `outs`.

        Its lock entry has a note in place of the command, so `dvc repro` will run the stage.
        """
        # DVC hands a persistent output back to its stage, so the user's must keep its content.
        kept = {out.path: out for out in self._from_workspace(stage.users_persistent_outs)}
        outs = outs or [kept.get(path) or placeholder(self.store, path) for path in stage.outs]
        records = stage.lock_entry([], outs).get("outs", [])
        return StageResult(outs, {"cmd": NOT_MADE_YET, "outs": records})


def _hashed_dep(path: str, graph: StageGraph, outputs: list[HashedPath]) -> HashedPath:
    """Put a dep together from its sources and from the earlier stages' `outputs`.

    It may be a source, an output, a part of an output, or a folder that holds several of each.
    """
    overlapping = [out for out in outputs if overlap(out.path, path)]
    return HashedPath.merged(path, [graph.sources[path], *overlapping])


def _lock_of_outputs(results: StageResults) -> bytes:
    """Return a dvc.lock with only these stages' outputs, which is all that our scripts look up."""
    stages = {
        stage.address: {"outs": result.entry.get("outs", [])} for stage, result in results.items()
    }
    return json.dumps({"stages": stages}).encode()  # JSON is valid YAML, and quicker to write


def _params_without_skipped_tasks(request: _StageRequest) -> bytes:
    """Return a params.yaml without the tasks that have a skipped stage, or those tasks' models."""
    graph, params = request.graph, request.graph.params
    skipped = {stage for stage, result in request.earlier.items() if result.was_skipped}
    tasks = {
        name: task.written
        for name, task in params.tasks.items()
        if skipped.isdisjoint(graph.stages_of_tasks([name]))
    }
    models = {name: model.written for name, model in params.models.items() if model.task in tasks}
    headline = params.headline if params.headline in models else next(reversed(models), None)
    return json.dumps({**params, "tasks": tasks, "models": models, "headline": headline}).encode()
