"""Orders the stages of one point as DVC would, and decides which of them the sweep has to run.

A *point* is one setting of the params. A stage's *producers* are the stages that write its deps.
"""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest
from digitlab.experiments.engine.definitions import MAIN_PIPELINE, Pipelines, Stage
from digitlab.experiments.engine.sources import Sources
from digitlab.project.contents import HashedPath, is_within, overlap
from digitlab.project.custom_code import uses_custom
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params

_graph_numbers = count()
_PARAMS = paths.PARAMS.name


class StageGraph:
    """The stages that `dvc repro` would consider for one setting of the params.

    stages      the stages, each after all those that write its deps
    producers   for each stage, the stages that write its deps
    outputs     the paths of all the stages' outputs
    obsolete    the outputs in dvc.lock of datasets, tasks and models that these params lack
    sources     for each dep's path, the hashed files in it that no stage writes
    """

    def __init__(
        self, pipelines: Pipelines, sources: Sources, params: Params, params_text: bytes
    ) -> None:
        self.params, self.params_text = params, params_text
        self.number = next(_graph_numbers)  # the stages of earlier points get workers first

        all_stages = pipelines.stages(params, params_text)
        writers = {out: stage for stage in all_stages for out in stage.outs}
        self.producers = _producers(all_stages, writers)
        # A stage of another dvc.yaml is included only if the main dvc.yaml needs its outputs.
        self.stages = self._sorted(stage for stage in all_stages if stage.file == MAIN_PIPELINE)

        self.outputs = [out for stage in self.stages for out in stage.outs]
        deps = sorted({dep for stage in self.stages for dep in stage.deps})
        # An old output is not obsolete while a current output or dep lies inside it.
        self.obsolete = [
            out
            for out in pipelines.locked_foreach_outputs()
            if out not in writers and not any(is_within(path, out) for path in (*writers, *deps))
        ]
        self.sources = {dep: self._source_part(sources, dep) for dep in deps}

    def fingerprint(self) -> str:
        """Return a hash of all that goes into this point: commands, params, code and data."""
        stages = sorted(
            (stage.address, repr(stage.definition), repr(stage.params)) for stage in self.stages
        )
        sources = {path: source.md5 for path, source in self.sources.items()}
        return digest(repr(stages), repr(sources | {_PARAMS: dict(self.params)}))

    def upstream(self, stages: Iterable[Stage]) -> set[Stage]:
        """Return these stages, and every stage whose outputs lead to them."""
        needed = set(stages)
        for stage in reversed(self.stages):
            if stage in needed:
                needed.update(self.producers[stage])
        return needed

    def runs_users_code(self, stage: Stage) -> bool:
        """Return whether a stage runs the user's own command or code from custom/.

        Such code often reads files that the stage does not list among its deps.
        """
        group, _, key = stage.name.partition("@")
        if not stage.script:
            return True
        if group == "train" and key in self.params.models:
            return uses_custom(self.params.models[key])
        # `validate` builds every model in order to check it.
        return group == "validate" and any(map(uses_custom, self.params.models.values()))

    def prerequisites(self, stage: Stage) -> list[Stage]:
        """Return the stages that must finish before `stage`, because it may read their outputs.

        These are usually the stages upstream of it. The user's own code may read files that it does
        not list as deps, so a stage that runs such code waits for all earlier stages.
        """
        earlier = self.stages[: self.stages.index(stage)]
        if self.runs_users_code(stage):
            return earlier
        needed = self.upstream([stage])
        return [other for other in earlier if other in needed]

    def stages_of_tasks(self, tasks: list[str]) -> set[Stage]:
        """Return the stages that have to do with any of these tasks.

        They are the stages that write a task's rows (data/tasks/<task>) or its models, all stages
        upstream of those, and all stages downstream of the rows, such as `score` and `evaluate`.
        """
        downstream = self._stages_writing(paths.TASKS, tasks)
        upstream = self.upstream(downstream | self._stages_writing(paths.MODELS, tasks))
        for stage in self.stages:
            if downstream.intersection(self.producers[stage]):
                downstream.add(stage)
        return upstream | downstream

    def required_stages(self, only: list[str], figures: bool) -> set[Stage]:
        """Return the stages that the sweep runs if they are out of date. It skips all the rest.

        Stages that only draw are left out unless `figures` is set. If `only` names tasks, the
        stages that are needed only for the models of other tasks are left out too.
        """
        stages = self.upstream(stage for stage in self.stages if figures or not stage.is_skippable)
        if not only:
            return stages
        for_any_model = self.upstream(self._stages_writing(paths.MODELS, self.params.tasks))
        for_other_tasks = for_any_model - self.stages_of_tasks(only)
        return stages - for_other_tasks

    def _sorted(self, targets: Iterable[Stage]) -> list[Stage]:
        """Order the targets as `dvc repro` does: as in dvc.yaml, but each after its producers."""
        ordered: dict[Stage, None] = {}  # an ordered set

        def visit(stage: Stage, dependents: list[Stage]) -> None:
            """Add `stage` after its producers. `dependents` is the chain that led to it."""
            if stage in dependents:
                cycle = dependents[dependents.index(stage) :]
                names = ", ".join(member.address for member in cycle)
                raise DigitlabError(f"{MAIN_PIPELINE}: these stages need one another: {names}.")
            if stage not in ordered:
                for producer in self.producers[stage]:
                    visit(producer, [*dependents, stage])
                ordered[stage] = None

        for target in targets:
            visit(target, [])
        return list(ordered)

    def _source_part(self, sources: Sources, dep: str) -> HashedPath:
        """Hash those files of the dep that no stage writes, such as code and raw data.

        The result has no files if the dep is a stage's output, or lies inside one.
        """
        if dep == _PARAMS:
            return sources.params_file()
        if Path(dep).is_absolute():
            self._refuse_absolute_output(dep)
        written = [out for out in (*self.outputs, *self.obsolete) if overlap(out, dep)]
        if any(is_within(dep, out) for out in written):
            return HashedPath(dep, {})
        # If no stage writes into the dep, git or DVC must track all of it. The exception is a
        # task's folder of models, which no stage writes into as long as the task has no model.
        if not written and not is_within(dep, paths.MODELS.as_posix()):
            return sources.read_complete(dep)
        files = {
            name: file
            for name, file in sources.read(dep).files.items()
            if not any(is_within(name, out) for out in written)
        }
        return HashedPath(dep, files)

    def _refuse_absolute_output(self, dep: str) -> None:
        """Raise an error if `dep`, which is an absolute path, overlaps a stage's output.

        A point runs in a copy of the project. The absolute path would lead to the output in the
        user's workspace, and not to the version that this point has made.
        """
        if any(overlap(dep, Path(out).absolute().as_posix()) for out in self.outputs):
            raise DigitlabError(
                f"a stage writes {dep}, and an experiment has its own copy of that. "
                "Name it by its path from the project's folder."
            )

    def _stages_writing(self, parent: Path, names: Iterable[str]) -> set[Stage]:
        """Return the stages that write into `parent / name`, for any of these names."""
        folders = [(parent / name).as_posix() for name in names]
        return {
            stage
            for stage in self.stages
            if any(overlap(out, folder) for out in stage.outs for folder in folders)
        }


def _producers(stages: list[Stage], writers: dict[str, Stage]) -> dict[Stage, list[Stage]]:
    """Map each stage to the stages that write its deps.

    `writers` maps the path of each output to the stage that writes it.
    """
    deps = {dep for stage in stages for dep in stage.deps}
    by_dep = {dep: [writers[out] for out in writers if overlap(dep, out)] for dep in deps}
    return {stage: [writer for dep in stage.deps for writer in by_dep[dep]] for stage in stages}
