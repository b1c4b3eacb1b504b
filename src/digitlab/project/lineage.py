"""What dvc.lock says that a model was made from: the stages behind it, and their code and data."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params

_VALIDATED = paths.VALIDATED.as_posix()


class SourceDep(NamedTuple):
    """A dep that no stage of the pipeline makes, which is code or raw data, as a stage saw it."""

    stage: str
    path: str
    md5: str


class Lineage:
    def __init__(self, lock: Lock) -> None:
        self._deps = {stage: lock.deps(stage) for stage in lock.stages}
        self._outs = {stage: lock.outs(stage) for stage in lock.stages}
        self._writers: dict[str, list[str]] = {}
        for stage, outs in self._outs.items():
            for path in outs:
                self._writers.setdefault(path, []).append(stage)
        self._above_outputs = {place for path in self._writers for place in _and_parents(path)}

    def hash_of(self, output: Path) -> str:
        path = output.as_posix()
        return self._outs[self._writers[path][0]][path]

    def behind(self, *names: str) -> list[str]:
        """These stages, and all that feed them.

        Two deps are not followed, as they would lead to stages that the model has nothing from:
        the files of `validate`, which reads everything, and the folder of all datasets.
        """
        stages = [name for name in names if name in self._deps]
        for stage in stages:  # the list grows meanwhile
            for path in self._deps[stage]:
                if _VALIDATED not in _and_parents(path):
                    stages += [each for each in self._writers_of(path) if each not in stages]
        return stages

    def has_made(self, model: str, md5: str) -> bool:
        """Whether the model has this hash, and each stage behind it ran after those before it."""
        stages = self.behind(f"train@{model}")
        made = {path: hashed for stage in stages for path, hashed in self._outs[stage].items()}
        used = [dep for stage in stages for dep in self._deps[stage].items()]
        return (
            md5 in self._outs.get(f"train@{model}", {}).values()
            and all(self._deps[stage] for stage in stages)  # a placeholder has none
            and all(made.get(path, hashed) == hashed for path, hashed in used)
        )

    def scoring(self, params: Params, model: str) -> list[str]:
        """All the stages behind a model's scores."""
        task = params.task_of(model)
        others = (f"ingest@{name}" for name in task.other_datasets)
        results = outputs.results_file(task.name).as_posix()
        return self.behind(f"train@{model}", *others) + self._writers_of(results)

    def sources(self, stages: Iterable[str]) -> list[SourceDep]:
        return [
            SourceDep(stage, path, md5)
            for stage in stages
            for path, md5 in self._deps.get(stage, {}).items()
            if path not in self._above_outputs and not self._writers_of(path)
        ]

    def _writers_of(self, path: str) -> list[str]:
        return [stage for place in _and_parents(path) for stage in self._writers.get(place, [])]


@cache
def _and_parents(path: str) -> list[str]:
    return [path.rsplit("/", up)[0] for up in range(1 + path.count("/"))]
