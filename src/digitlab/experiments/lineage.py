"""What dvc.lock says that a model was made from."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml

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

    def behind(self, model: str) -> list[Recorded]:
        """A model's train stage, and all that feed it. Validation only lets them start."""
        stages = [self._stages[name] for name in [f"train@{model}"] if name in self._stages]
        for stage in stages:
            for path in stage.deps:
                if _VALIDATED not in _places(path):
                    stages += [each for each in self._makers_of(path) if each not in stages]
        return stages

    def has_made(self, model: str, wanted: str) -> bool:
        """Whether the model has this hash, and each stage behind it ran after its sources."""
        stages = self.behind(model)
        made = {path: md5 for stage in stages for path, md5 in stage.outs.items()}
        return (
            bool(stages)
            and wanted in stages[0].outs.values()
            and all(stage.deps for stage in stages)
            and all(made.get(path, md5) == md5 for s in stages for path, md5 in s.deps.items())
        )

    def scoring(self, model: str, results: Path) -> list[Recorded]:
        """All the stages behind a model's scores in this file."""
        return self.behind(model) + self._makers_of(results.as_posix())

    def inputs(self, model: str, results: Path) -> dict[str, str]:
        deps = {p: md5 for stage in self.scoring(model, results) for p, md5 in stage.deps.items()}
        return {path: md5 for path, md5 in deps.items() if not self.is_made(path)}


@cache
def _places(path: str) -> list[str]:
    """A path, and the folders above it."""
    return [path.rsplit("/", up)[0] for up in range(1 + path.count("/"))]
