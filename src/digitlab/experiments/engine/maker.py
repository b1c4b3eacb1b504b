"""Getting each stage's outputs: from dvc.lock, from the run cache, or by running it, once."""

import asyncio
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.plan import Plan, Stage
from digitlab.experiments.engine.sources import Sources
from digitlab.experiments.engine.store import Entry, Store, key_of
from digitlab.experiments.engine.workers import Workers
from digitlab.project.contents import Content, overlap
from digitlab.project.pipeline import paths

_NOTE = "Not made yet. Run `dvc repro`."


class Result(NamedTuple):
    outs: list[Content]
    entry: Entry

    @property
    def waits(self) -> bool:
        return bool(self.entry["cmd"] == _NOTE)


class _Order(NamedTuple):
    """All that a stage is run with."""

    stage: Stage
    deps: list[Content]
    before: dict[Stage, Result]  # of all the stages that lead to it
    params: Any
    params_text: bytes
    rank: int


class Maker:
    def __init__(
        self, locked: dict[str, Entry], sources: Sources, store: Store, workers: Workers
    ) -> None:
        self._locked, self._sources, self._store, self._workers = locked, sources, store, workers
        self._found: dict[str, list[Content] | None] = {}
        self._running: dict[str, asyncio.Task[list[Content]]] = {}
        self._taken_in: dict[str, Content] = {}
        self._stand_ins: dict[str, Content] = {}

    async def results(self, plan: Plan, only: list[str], figures: bool) -> dict[Stage, Result]:
        """Stages that do not depend on one another run side by side."""
        wanted = plan.wanted(only, figures)
        coming: dict[Stage, asyncio.Task[Result]] = {}

        async def result(stage: Stage) -> Result:
            before = {other: await coming[other] for other in plan.upstream(plan.before[stage])}
            return await self._result(plan, stage, before, stage in wanted, only)

        coming.update((stage, asyncio.create_task(result(stage))) for stage in plan.stages)
        await asyncio.gather(*coming.values(), return_exceptions=True)
        return {stage: task.result() for stage, task in coming.items()}

    async def _result(
        self, plan: Plan, stage: Stage, before: dict[Stage, Result], wanted: bool, only: list[str]
    ) -> Result:
        if stage.definition.get("frozen"):
            if (outs := self._recorded(stage, self._locked.get(stage.name, {}))) is None:
                raise DigitlabError(
                    f"{stage.name} is frozen, and not in the cache. Run `dvc pull`."
                )
            return Result(outs, self._locked[stage.name])

        made = [out for result in before.values() for out in result.outs]
        deps = [
            Content.gathered(dep, [plan.sources[dep], *(o for o in made if overlap(o.path, dep))])
            for dep in stage.deps
        ]
        order = _Order(stage, deps, before, plan.params, plan.params_text, plan.number)
        if waiting := {other for other, result in before.items() if result.waits}:
            if not (wanted and stage.script and stage in plan.of_tasks(only)):
                return self._waiting(stage)
            # It joins the tasks' scores, and `--only` left some out. DVC is to run it again.
            params = _without(plan, waiting)
            order = order._replace(params=params, params_text=json.dumps(params).encode())
            return self._waiting(stage, await self._run(order))

        if stage.always_runs:
            outs = await self._run(order) if wanted else None
        elif (outs := self._find(stage, key := key_of(stage.entry(deps)))) is None and wanted:
            if key not in self._running:
                self._running[key] = asyncio.create_task(self._make(order))
            outs = await self._running[key]
        return self._waiting(stage) if outs is None else Result(outs, stage.entry(deps, outs))

    def _find(self, stage: Stage, key: str) -> list[Content] | None:
        if key not in self._found:
            locked = self._locked.get(stage.name, {})
            entries = [locked] if key_of(locked) == key else self._store.runs(key)
            found = (self._recorded(stage, entry) for entry in entries)
            self._found[key] = next((outs for outs in found if outs is not None), None)
        return self._found[key]

    def _recorded(self, stage: Stage, entry: Entry) -> list[Content] | None:
        """The outputs that an entry names, if they are all still to be had."""
        records = {record["path"]: record for record in entry.get("outs", [])}
        outs = []
        for path, text in stage.outs.items():
            record = records.get(text, {})
            if not stage.is_cached(path) and path not in self._taken_in and Path(path).exists():
                self._taken_in[path] = self._store.add(path)  # only the workspace may have it
            if (cached := self._store.find(path, record)) is None:
                return None
            outs.append(cached)
        return outs if entry else None

    async def _make(self, order: _Order) -> list[Content]:
        outs = await self._run(order)
        if not order.stage.persists:  # DVC's own rule
            self._store.remember(order.stage.entry(order.deps, outs))
        return outs

    async def _run(self, order: _Order) -> list[Content]:
        stage = order.stage
        outside = [dep for dep in order.deps if Path(dep.path).is_absolute()]
        entries = {other.name: result.entry for other, result in order.before.items()}
        async with self._workers.one(order.rank) as worker:
            worker.set_up(order.params, order.params_text, entries)
            worker.clear(stage.outs)
            for content in self._read_by(order):
                if content not in outside and content.path != paths.PARAMS.name:
                    worker.place(content)
            try:
                await worker.run(stage.name, stage.definition, stage.script)
                for dep in outside:  # data at an absolute path is read where it is
                    if self._store.survey(dep.path).record != dep.record:
                        raise DigitlabError(f"{dep.path} changed meanwhile. Run this again.")
                for path in stage.outs:
                    if not (worker.project / path).exists():
                        raise DigitlabError(f"{stage.name} did not write {path}.")
                return [self._store.take(Content.read(worker.project, out)) for out in stage.outs]
            finally:
                worker.clear(stage.outs)

    def _read_by(self, order: _Order) -> Iterator[Content]:
        stage = order.stage
        yield from order.deps
        if stage.draws or not stage.script:  # these may rely on what led to their deps, too
            yield from (out for result in order.before.values() for out in result.outs)
        if stage.persists:
            earlier = self._recorded(stage, self._locked.get(stage.name, {})) or []
            yield from (out for out in earlier if stage.flags[out.path].get("persist"))
        if paths.EX3.as_posix() in stage.outs:  # the one source that dvc.yaml does not list
            yield self._sources.at(paths.MNIST.as_posix())

    def _waiting(self, stage: Stage, outs: list[Content] | None = None) -> Result:
        """`dvc exp apply` fails unless every output is there, so each is a note, never old bytes.

        The entry has no deps and not the stage's command, so `dvc repro` runs the stage.
        """
        outs = outs or [self._stand_in(path) for path in stage.outs]
        return Result(outs, {"cmd": _NOTE, "outs": stage.entry([], outs).get("outs", [])})

    def _stand_in(self, path: str) -> Content:
        if path not in self._stand_ins:
            name = path if Path(path).suffix else f"{path}/not-made-yet.txt"
            self._stand_ins[path] = self._store.write(path, name, _note_as(Path(name).suffix))
        return self._stand_ins[path]


def _note_as(suffix: str) -> bytes:
    if suffix != ".png":
        return b"{}\n" if suffix == ".json" else f"{_NOTE}\n".encode()
    from PIL import Image, ImageDraw

    picture, file = Image.new("L", (200, 40), "white"), io.BytesIO()
    ImageDraw.Draw(picture).text((20, 14), _NOTE.replace("`", ""))
    picture.save(file, "png")
    return file.getvalue()


def _without(plan: Plan, waiting: set[Stage]) -> Any:
    """The params of the tasks that none of these stages belongs to."""
    params = plan.params
    tasks = {
        name: task for name, task in params["tasks"].items() if not plan.of_tasks([name]) & waiting
    }
    models = {name: model for name, model in params["models"].items() if model["task"] in tasks}
    headline = params["headline"] if params["headline"] in models else next(reversed(models), None)
    return params | {"tasks": tasks, "models": models, "headline": headline}
