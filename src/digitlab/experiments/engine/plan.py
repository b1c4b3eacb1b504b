"""The project's dvc.yaml, resolved by DVC for one setting of the params."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import count
from pathlib import Path
from typing import Any

from dvc.dependency import _merge_params
from dvc.dependency.param import read_param_file
from dvc.exceptions import DvcException
from dvc.fs import localfs
from dvc.output import _merge_data
from dvc.parsing import DataResolver

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.files import digest
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.experiments.engine.sources import Sources
from digitlab.experiments.engine.store import Entry
from digitlab.project.contents import Content, overlap, within
from digitlab.project.pipeline import paths

_numbers = count()
_FIGURES = "plots"
_PARAMS = paths.PARAMS.name


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    definition: dict[str, Any]  # as in dvc.yaml
    deps: dict[str, str]  # by its path from the project's folder: how dvc.lock spells it
    outs: dict[str, str]
    flags: dict[str, dict[str, Any]]  # of each out
    params: dict[str, dict[str, Any]]  # by file and key
    script: list[str] | None  # the module and its arguments, if a warm process can run it

    def entry(self, deps: Iterable[Content], outs: Iterable[Content] | None = None) -> Entry:
        """Its part of dvc.lock. Without `outs`, they are named only."""
        records = {out.path: out.record for out in outs or []}
        entry = {
            "cmd": self.definition["cmd"],
            "deps": [{"path": self.deps[dep.path]} | dep.record for dep in deps],
            "params": self.params,
            "outs": [{"path": text} | records.get(path, {}) for path, text in self.outs.items()],
        }
        return {key: value for key, value in entry.items() if value}

    def is_cached(self, out: str) -> bool:
        return bool(self.flags[out].get("cache", True))

    @property
    def draws(self) -> bool:
        return bool(self.outs) and all(within(out, _FIGURES) for out in self.outs)

    @property
    def persists(self) -> bool:
        return any(flags.get("persist") for flags in self.flags.values())

    @property
    def always_runs(self) -> bool:
        return self.definition.get("always_changed") or not (self.deps or self.params or self.outs)


class Plan:
    def __init__(
        self, repo: Any, snapshot: Snapshot, sources: Sources, params: Any, params_text: bytes
    ) -> None:
        self.params, self.params_text, self.number = params, params_text, next(_numbers)
        stages = list(_resolved(repo, snapshot, params, params_text))
        makers = {out: stage for stage in stages for out in stage.outs}
        deps = {dep for stage in stages for dep in stage.deps}
        made_by = {dep: {makers[out] for out in makers if overlap(dep, out)} for dep in deps}
        self.before = {s: {maker for dep in s.deps for maker in made_by[dep]} for s in stages}
        try:
            self.stages = list(TopologicalSorter(self.before).static_order())
        except CycleError as error:
            names = ", ".join(stage.name for stage in error.args[1])
            raise DigitlabError(f"dvc.yaml: these stages need one another: {names}.") from error

        self.outputs = [*makers, *_retired(snapshot, [*makers, *deps])]
        self.sources = {dep: self._source(sources, dep) for dep in sorted(deps - {_PARAMS})}
        self.sources[_PARAMS] = Content.read(snapshot.project, _PARAMS)

    def _source(self, sources: Sources, path: str) -> Content:
        """The part of a dep that no stage makes."""
        made = [out for out in self.outputs if overlap(out, path)]
        if any(within(path, out) for out in made):
            return Content(path, {})
        if not made and not within(path, paths.MODELS.as_posix()):  # a task may have no model yet
            return sources.whole(path)
        files = sources.at(path).files.items()
        return Content(path, {n: f for n, f in files if not any(within(n, o) for o in made)})

    def fingerprint(self) -> str:
        """Of all inputs, by their content: commands, params, code and data."""
        stages = sorted(
            (stage.name, repr(stage.definition), repr(stage.params)) for stage in self.stages
        )
        sources = {path: source.record["md5"] for path, source in self.sources.items()}
        return digest(repr(stages), repr(sources | {_PARAMS: self.params}))

    def upstream(self, stages: Iterable[Stage]) -> set[Stage]:
        """These stages and all that they need."""
        found = set(stages)
        for stage in reversed(self.stages):
            found |= self.before[stage] if stage in found else set()
        return found

    def making(self, parent: Path, names: Iterable[str]) -> set[Stage]:
        """The stages that write into these folders under `parent`."""
        folders = [(parent / name).as_posix() for name in names]
        return {s for s in self.stages if any(overlap(o, f) for o in s.outs for f in folders)}

    def of_tasks(self, tasks: Iterable[str]) -> set[Stage]:
        """The stages that lead to these tasks' rows, and those that follow from them."""
        following = set(own := self.making(paths.TASKS, tasks))
        for stage in self.stages:
            following |= {stage} if self.before[stage] & following else set()
        return self.upstream(own) | following

    def wanted(self, only: list[str], figures: bool) -> set[Stage]:
        """The stages to run if they are not up to date. The others wait for `dvc repro`."""
        stages = self.upstream(stage for stage in self.stages if figures or not stage.draws)
        training = self.upstream(self.making(paths.MODELS, self.params["tasks"]))
        return stages - (training - self.of_tasks(only)) if only else stages


def _retired(snapshot: Snapshot, used: list[str]) -> Iterator[str]:
    """What was made for a task or a model that the params now lack: no input, and no result."""
    for name, entry in snapshot.lock.get("stages", {}).items():
        group = snapshot.pipeline["stages"].get(name.partition("@")[0], {})
        if "foreach" in group and "wdir" not in group["do"]:
            outs = (out["path"] for out in entry.get("outs", []))
            yield from (out for out in outs if not any(within(path, out) for path in used))


def _resolved(repo: Any, snapshot: Snapshot, params: Any, params_text: bytes) -> Iterator[Stage]:
    (snapshot.project / _PARAMS).write_bytes(params_text)
    try:
        definitions = DataResolver(repo, str(snapshot.project), snapshot.pipeline).resolve()
        for name, definition in definitions["stages"].items():
            with under_key(f"dvc.yaml: {name}: "):
                yield _stage(name, definition, snapshot, params)
    except DvcException as error:
        raise DigitlabError(str(error)) from error


def _stage(name: str, definition: dict[str, Any], snapshot: Snapshot, params: Any) -> Stage:
    located, spelled = (partial(f, definition.get("wdir", ".")) for f in (_located, _spelled))
    flags: dict[str, dict[str, Any]] = {}
    for part in ("outs", "metrics", "plots"):
        flags |= _merge_data(definition.get(part, []))
    for text in flags:
        if not snapshot.holds(located(text)):
            raise DigitlabError(f"experiments would overwrite {text}. Write inside the project.")
    values = {}
    for file, keys in _merge_params(definition.get("params", [])).items():
        place = snapshot.project / located(file)
        content = params if located(file) == _PARAMS else read_param_file(localfs, str(place))
        values[file] = {key: _value(content, key) for key in sorted(keys or content)}
    return Stage(
        name,
        definition,
        {located(text): spelled(text) for text in sorted(definition.get("deps", []), key=spelled)},
        {located(text): text for text in sorted(flags)},
        {located(text): flags[text] for text in flags},
        dict(sorted(values.items(), key=lambda item: (item[0] != _PARAMS, item[0]))),
        _script(snapshot.project, definition),
    )


@cache
def _located(folder: str, text: str) -> str:
    return Path(os.path.normpath(Path(folder, text))).as_posix()


@cache
def _spelled(folder: str, text: str) -> str:
    """DVC records an absolute path inside the project as a relative one."""
    inside = Path(text).is_relative_to(Path.cwd())
    return Path(os.path.relpath(text, folder)).as_posix() if inside else text


def _script(project: Path, definition: dict[str, Any]) -> list[str] | None:
    """Only a script that hands `run_stage` a function is known to keep nothing between runs."""
    match = re.fullmatch(r"python -m stages\.(\w+)( [\w-]+)*", str(definition["cmd"]))
    if not match or "wdir" in definition:
        return None
    file = project / f"stages/{match[1]}.py"
    return match[0].split()[2:] if file.is_file() and b"run_stage(" in file.read_bytes() else None


def _value(content: Any, key: str) -> Any:
    try:
        for part in [key] if key in content else key.split("."):
            content = content[int(part) if isinstance(content, list) else part]
    except (LookupError, TypeError, ValueError):
        raise DigitlabError(f"it reads {key}, which the params lack. Add it.") from None
    return content
