"""Gets the outputs of each stage: from dvc.lock, from DVC's run cache, or by running the stage.

A *point* is one setting of the params in a sweep. Points that give a stage the same inputs share
one run of that stage. The *snapshot* is a copy of the project, taken when the sweep started.

A worker process runs digitlab's own stage scripts directly. Any other stage is run by the real DVC,
in a new copy of the snapshot that is given the outputs of all earlier stages.

The sweep may *skip* a stage that it does not need, such as one that only draws figures. A skipped
stage gets placeholder files as its outputs, and is left for a later `dvc repro`.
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
        # These two dicts are keyed by a stage's inputs, so points with equal inputs share a result.
        self._looked_up: dict[str, list[HashedPath] | None] = {}
        self._runs: dict[str, asyncio.Task[StageResult]] = {}

    async def results(self, graph: StageGraph, only: list[str], figures: bool) -> StageResults:
        """Return the result of every stage of a point. Independent stages run side by side.

        Stages that only draw may be skipped unless `figures` is set. If `only` lists tasks, the
        stages that serve only other tasks may be skipped too.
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
        # Let every stage end, even if one has failed. `task.result()` then raises the first error.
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
        """Return a stage's result from an earlier run with the same inputs, or else run the stage.

        A stage that is not `required` is skipped instead of run. So is a stage that reads the
        outputs of a skipped stage. `only` lists the tasks that the sweep's --only option names.
        """
        stage, graph = request.stage, request.graph
        if any(request.earlier[producer].was_skipped for producer in graph.producers[stage]):
            can_run_in_part = required and stage.script and stage in graph.stages_of_tasks(only)
            if not can_run_in_part:
                return self._skipped(stage)
            # This stage joins the scores of all tasks, but --only has left some tasks unscored. Run
            # it on the scored tasks, and still mark it as skipped so that `dvc repro` reruns it.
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
        """Return the outputs of an earlier run of the stage with the same inputs, or None.

        `key` is the run cache's hash of those inputs. dvc.lock is tried first, then the run cache.
        """
        if key not in self._looked_up:
            locked = self.pipelines.locked_entry(stage)
            entry = locked if run_key(locked) == key else self.store.cached_run(key)
            self._looked_up[key] = self._cached_outputs(stage, entry) if entry else None
        return self._looked_up[key]

    def _cached_outputs(self, stage: Stage, entry: LockEntry) -> list[HashedPath] | None:
        """Return the outputs that a lock entry names, or None if the cache lacks any of them."""
        records = {record["path"]: record for record in entry.get("outs", [])}
        outs = []
        for path, path_in_lock in stage.outs.items():
            if not stage.is_cached(path):
                # DVC does not cache this output. Cache the workspace's version, which may match.
                self.sources.from_workspace(path)
            out = self.store.find(path, records.get(path_in_lock, {}))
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
        # The stage `rebuild_ex3` reads MNIST, although dvc.yaml does not list MNIST as its dep.
        if paths.EX3.as_posix() in stage.outs:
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
            # The stage `validate` checks that each dataset's path exists. The datasets are not its
            # deps and so were not copied in, but an empty folder passes that check.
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
        """Return the files to copy into the folder where a stage will run.

        These are usually just the stage's deps. But the user's own code may read files that it does
        not declare, so such a stage also gets all `dvc add`ed data and all earlier stages' outputs.
        """
        if not request.graph.runs_users_code(request.stage):
            return request.deps
        return [*self.sources.all_added_data(), *request.deps, *request.earlier_outputs]

    def _from_workspace(self, outs: Iterable[str]) -> list[HashedPath]:
        """Return the user's current version of each of these outputs. Missing ones are left out."""
        versions = (self.sources.from_workspace(out) for out in outs)
        return [version for version in versions if version]

    def _store_outputs(self, request: _StageRequest, copy: WorkingCopy) -> list[HashedPath]:
        """Put the outputs that a stage has just written in `copy` into DVC's cache.

        Raise an error if an output is missing, or if a dep outside the repository has changed since
        the sweep hashed it.
        """
        for dep in request.deps:
            if not self._snapshot.contains(dep.path):
                self.sources.require_unchanged(dep)
        for path in request.stage.outs:
            if not (copy.project / path).exists():
                raise DigitlabError(f"{request.stage.address} did not write {path}.")
        return [self.store.add(HashedPath.read(copy.project, out)) for out in request.stage.outs]

    def _skipped(self, stage: Stage, outs: list[HashedPath] | None = None) -> StageResult:
        """Return the result of a skipped stage. Its outputs are `outs`, or else placeholders.

        The stage's lock entry has a note in place of the command. DVC sees that as a changed
        command, so `dvc repro` will run the stage.
        """
        # A user's stage may add to the old content of a `persist` output when it next runs. Such an
        # output therefore keeps its content, and gets no placeholder.
        kept = {out.path: out for out in self._from_workspace(stage.users_persistent_outs)}
        outs = outs or [kept.get(path) or placeholder(self.store, path) for path in stage.outs]
        records = stage.lock_entry([], outs).get("outs", [])
        return StageResult(outs, {"cmd": NOT_MADE_YET, "outs": records})


def _hashed_dep(path: str, graph: StageGraph, outputs: list[HashedPath]) -> HashedPath:
    """Return the files of the dep `path`, with their hashes.

    The files can come from two places: the earlier stages' `outputs`, and `graph.sources`, which
    has the files that no stage writes. A dep that is a folder may have files from both.
    """
    overlapping = [out for out in outputs if overlap(out.path, path)]
    return HashedPath.merged(path, [graph.sources[path], *overlapping])


def _lock_of_outputs(results: StageResults) -> bytes:
    """Return the text of a minimal dvc.lock, which lists only the outputs of these stages.

    The stages `split` and `score` read dvc.lock, but only to look up the hashes of earlier outputs.
    """
    stages = {
        stage.address: {"outs": result.entry.get("outs", [])} for stage, result in results.items()
    }
    return json.dumps({"stages": stages}).encode()  # JSON is valid YAML, and quicker to write


def _params_without_skipped_tasks(request: _StageRequest) -> bytes:
    """Return the text of a params.yaml that leaves out each task with a skipped stage.

    The models of those tasks are left out too. If the `headline` model is among them, the last
    remaining model becomes the headline. The text is JSON, which is valid YAML.
    """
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
