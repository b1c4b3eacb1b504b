"""Reads from dvc.lock what a model was made from: the stages before it, and their code and data.

`compare` uses this to show which code and data differ between results, and `staleness.py` to tell
whether a stored score is out of date.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from digitlab.project import outputs
from digitlab.project.contents import is_within
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params

_VALIDATED = paths.VALIDATED.as_posix()


class SourceDep(NamedTuple):
    """Code or raw data that `stage` depends on, with the hash that it had when the stage ran."""

    stage: str
    path: str
    md5: str


class Lineage:
    """The graph of stages that one dvc.lock records: which stage wrote what another one read."""

    def __init__(self, lock: Lock) -> None:
        self._deps = {stage: lock.deps(stage) for stage in lock.stages}
        self._outs = {stage: lock.outs(stage) for stage in lock.stages}
        self._writers: dict[str, list[str]] = {}  # the stages that write each output path
        for stage, outs in self._outs.items():
            for path in outs:
                self._writers.setdefault(path, []).append(stage)
        self._outputs_and_parents = {
            path for output in self._writers for path in _path_and_parents(output)
        }

    def hash_of(self, output: Path) -> str:
        """Return the hash that the lock has for a stage's output."""
        path = output.as_posix()
        return self._outs[self._writers[path][0]][path]

    def upstream(self, *names: str) -> list[str]:
        """Return the named stages, and every stage whose outputs lead to them.

        Two kinds of deps are not followed, because they would bring in stages that have no effect
        on a model. One is data/validated, whose stage `validate` depends on the params of all
        models. The other is a folder that merely contains outputs, such as data/datasets with every
        dataset.
        """
        stages = [name for name in names if name in self._deps]
        for stage in stages:  # the loop also visits the stages that it appends
            for path in self._deps[stage]:
                if not is_within(path, _VALIDATED):
                    stages += [writer for writer in self._writers_of(path) if writer not in stages]
        return stages

    def records_model(self, model: str, md5: str) -> bool:
        """Return whether the lock records the hash `md5` for this model, and is consistent.

        Consistent means that each stage that leads to the model has read exactly the versions of
        the earlier outputs that the lock now lists. None of those stages may have been skipped by a
        sweep either. A skipped stage is recognised by its lock entry, which has no deps.
        """
        train = f"train@{model}"
        if md5 not in self._outs.get(train, {}).values():
            return False
        stages = self.upstream(train)
        if not all(self._deps[stage] for stage in stages):
            return False
        written = {path: hashed for stage in stages for path, hashed in self._outs[stage].items()}
        read = [dep for stage in stages for dep in self._deps[stage].items()]
        return all(written[path] == hashed for path, hashed in read if path in written)

    def stages_behind_scores(self, params: Params, model: str) -> list[str]:
        """Return all the stages that a model's scores depend on, from `ingest` to `score`."""
        task = params.task_of(model)
        extra_datasets = [f"ingest@{name}" for name in task.extra_datasets]
        # The stage `score` is added without its upstream stages, which train the other models too.
        scoring = self._writers_of(outputs.results_file(task.name).as_posix())
        return self.upstream(f"train@{model}", *extra_datasets) + scoring

    def source_deps(self, stages: Iterable[str]) -> list[SourceDep]:
        """Return the code and the raw data that these stages read.

        These are the deps that are not a stage's output, do not lie in one, and do not contain one.
        """
        return [
            SourceDep(stage, path, md5)
            for stage in stages
            for path, md5 in self._deps.get(stage, {}).items()
            if path not in self._outputs_and_parents and not self._writers_of(path)
        ]

    def _writers_of(self, path: str) -> list[str]:
        """Return the stages that write this path, or a folder that contains it."""
        return [
            stage for output in _path_and_parents(path) for stage in self._writers.get(output, [])
        ]


@cache
def _path_and_parents(path: str) -> list[str]:
    """Turn "a/b/c" into ["a/b/c", "a/b", "a"]."""
    return [path.rsplit("/", levels)[0] for levels in range(1 + path.count("/"))]
