"""One point's stages: the order that DVC would run them in, and which of them a sweep needs."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest
from digitlab.experiments.engine.definitions import MAIN, Pipelines, Stage
from digitlab.experiments.engine.sources import Sources
from digitlab.project.contents import Content, overlap, within
from digitlab.project.custom_code import uses_custom
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params

_numbers = count()
_PARAMS = paths.PARAMS.name


class StageGraph:
    def __init__(
        self, pipelines: Pipelines, sources: Sources, params: Params, params_text: bytes
    ) -> None:
        self.params, self.params_text = params, params_text
        self.number = next(_numbers)  # earlier points get workers first
        defined = pipelines.stages(params, params_text)
        writers = {out: stage for stage in defined for out in stage.outs}
        all_deps = {dep for stage in defined for dep in stage.deps}
        feeding = {dep: [writers[out] for out in writers if overlap(dep, out)] for dep in all_deps}
        self.feeders = {s: [writer for dep in s.deps for writer in feeding[dep]] for s in defined}
        self.stages = self._in_order(stage for stage in defined if stage.file == MAIN)

        self.outputs = [out for stage in self.stages for out in stage.outs]
        deps = sorted({dep for stage in self.stages for dep in stage.deps})
        # What was made for a task or a model that these params lack is no input and no result.
        self.retired = [
            out
            for out in pipelines.former_outputs()
            if out not in writers and not any(within(path, out) for path in (*writers, *deps))
        ]
        self.sources = {dep: self._source(sources, dep) for dep in deps}

    def _in_order(self, targets: Iterable[Stage]) -> list[Stage]:
        """As `dvc repro` takes them: in the file's order, but each after those that feed it."""
        ordered: dict[Stage, None] = {}

        def visit(stage: Stage, trail: list[Stage]) -> None:
            if stage in trail:
                names = ", ".join(each.address for each in trail[trail.index(stage) :])
                raise DigitlabError(f"{MAIN}: these stages need one another: {names}.")
            if stage not in ordered:
                for feeder in self.feeders[stage]:
                    visit(feeder, [*trail, stage])
                ordered[stage] = None

        for target in targets:
            visit(target, [])
        return list(ordered)

    def _source(self, sources: Sources, path: str) -> Content:
        """The part of a dep that no stage makes."""
        if path == _PARAMS:
            return sources.params_file()
        is_absolute = Path(path).is_absolute()
        if is_absolute and any(overlap(path, Path(o).absolute().as_posix()) for o in self.outputs):
            raise DigitlabError(
                f"a stage writes {path}, and an experiment has its own copy of that. "
                "Name it by its path from the project's folder."
            )
        made = [out for out in (*self.outputs, *self.retired) if overlap(out, path)]
        if any(within(path, out) for out in made):
            return Content(path, {})
        if not made and not within(path, paths.MODELS.as_posix()):  # a task may have no model yet
            return sources.whole(path)
        files = sources.at(path).files.items()
        return Content(path, {n: f for n, f in files if not any(within(n, o) for o in made)})

    def fingerprint(self) -> str:
        """Of all inputs, by their content: commands, params, code and data."""
        stages = sorted((s.address, repr(s.definition), repr(s.params)) for s in self.stages)
        sources = {path: source.md5 for path, source in self.sources.items()}
        return digest(repr(stages), repr(sources | {_PARAMS: dict(self.params)}))

    def upstream(self, stages: Iterable[Stage]) -> set[Stage]:
        """These stages and all that they need."""
        found = set(stages)
        for stage in reversed(self.stages):
            if stage in found:
                found.update(self.feeders[stage])
        return found

    def runs_users_code(self, stage: Stage) -> bool:
        """Such code often reads more than the stage lists."""
        group, _, key = stage.name.partition("@")
        if group == "train" and key in self.params.models:
            return not stage.script or uses_custom(self.params.models[key])
        checks_all_models = group == "validate" and any(
            map(uses_custom, self.params.models.values())
        )
        return not stage.script or checks_all_models

    def awaited_by(self, stage: Stage) -> list[Stage]:
        """The stages whose outputs it may read."""
        earlier = self.stages[: self.stages.index(stage)]
        if self.runs_users_code(stage):
            return earlier
        needed = self.upstream([stage])
        return [each for each in earlier if each in needed]

    def of_tasks(self, tasks: Iterable[str]) -> set[Stage]:
        """The stages that lead to these tasks' models, and those that follow from their rows."""
        following = self._writing(paths.TASKS, tasks := list(tasks))
        leading = self.upstream(following | self._writing(paths.MODELS, tasks))
        for stage in self.stages:
            if following.intersection(self.feeders[stage]):
                following.add(stage)
        return leading | following

    def wanted(self, only: list[str], figures: bool) -> set[Stage]:
        """The stages to run if they are not up to date. The others wait for `dvc repro`."""
        stages = self.upstream(s for s in self.stages if figures or not s.can_wait)
        if not only:
            return stages
        training = self.upstream(self._writing(paths.MODELS, self.params.tasks))
        return stages - (training - self.of_tasks(only))

    def _writing(self, parent: Path, names: Iterable[str]) -> set[Stage]:
        """The stages that write into these folders under `parent`."""
        folders = [(parent / name).as_posix() for name in names]
        return {s for s in self.stages if any(overlap(o, f) for o in s.outs for f in folders)}
