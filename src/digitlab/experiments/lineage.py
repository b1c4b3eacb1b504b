"""What dvc.lock says that a model was made from."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import other_datasets, parse_yaml

_VALIDATED = paths.VALIDATED.as_posix()
_STAGE = re.compile(r"^(?=  \S)", re.MULTILINE)
_PARAMS = re.compile(r"^    params:\r?\n(?:(?:     .*|\r?)\n)*", re.MULTILINE)


class Recorded(NamedTuple):
    """A stage's entry. The hashes are by path."""

    name: str
    deps: dict[str, str]
    outs: dict[str, str]


@lru_cache(4096)
def _recorded(text: str) -> Recorded:
    [(name, stage)] = parse_yaml(text, paths.LOCK).items()
    deps, outs = ({e["path"]: e.get("md5") for e in stage.get(k, [])} for k in ("deps", "outs"))
    return Recorded(name, deps, outs)


class Lock:
    def __init__(self, text: str) -> None:
        # Experiments share most of their entries. Each is parsed only once.
        stages = [_recorded(entry) for entry in _STAGE.split(_PARAMS.sub("", text))[1:]]
        self._stages = {stage.name: stage for stage in stages}
        self._makers: dict[str, list[Recorded]] = {}
        for stage in stages:
            for path in stage.outs:
                self._makers.setdefault(path, []).append(stage)
        self._holders = {place for path in self._makers for place in _places(path)}

    def hash_of(self, output: Path) -> str:
        return self._makers[output.as_posix()][0].outs[output.as_posix()]

    def is_made(self, path: str) -> bool:
        """True of a stage's output, of a part of one, and of a folder that holds one."""
        return path in self._holders or bool(self._makers_of(path))

    def _makers_of(self, path: str) -> list[Recorded]:
        return [stage for place in _places(path) for stage in self._makers.get(place, [])]

    def behind(self, *names: str) -> list[Recorded]:
        """These stages, and all that feed them. Validation only lets them start.

        The search ends at `gather`, which lists all datasets, though a task reads only some.
        """
        stages = [self._stages[name] for name in names if name in self._stages]
        for stage in stages:
            for path in stage.deps:
                if _VALIDATED not in _places(path):
                    stages += [each for each in self._makers_of(path) if each not in stages]
        return stages

    def has_made(self, model: str, wanted: str) -> bool:
        """Whether the model has this hash, and each stage behind it ran after its sources."""
        stages = self.behind(f"train@{model}")
        made = {path: md5 for stage in stages for path, md5 in stage.outs.items()}
        return (
            bool(stages)
            and wanted in stages[0].outs.values()
            and all(stage.deps for stage in stages)
            and all(made.get(path, md5) == md5 for s in stages for path, md5 in s.deps.items())
        )

    def has_datasets(self, hashes: dict[str, str]) -> bool:
        return all(self.hash_of(paths.DATASETS / name) == md5 for name, md5 in hashes.items())

    def scoring(self, params: Any, model: str) -> list[Recorded]:
        """All the stages behind a model's scores."""
        task = params["models"][model]["task"]
        others = (f"ingest@{name}" for name in other_datasets(params, task))
        results = outputs.results_file(task).as_posix()
        return self.behind(f"train@{model}", *others) + self._makers_of(results)

    def inputs(self, params: Any, model: str) -> dict[str, str]:
        deps = {p: md5 for stage in self.scoring(params, model) for p, md5 in stage.deps.items()}
        return {path: md5 for path, md5 in deps.items() if not self.is_made(path)}


@cache
def _places(path: str) -> list[str]:
    """A path, and the folders above it."""
    return [path.rsplit("/", up)[0] for up in range(1 + path.count("/"))]
