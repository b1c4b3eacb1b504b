"""The project's stages as its dvc.yaml files define them, for one setting of the params.

All paths are from the project's folder, with forward slashes. "Spelled" is as a lock has them.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, under_key
from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.project import dvc_internals
from digitlab.project.contents import Content, within
from digitlab.project.dvc_internals import DvcRepository, StageDefinition
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock, LockEntry
from digitlab.project.pipeline.params import Params, Written

MAIN = paths.PIPELINE.name
_PARAMS = paths.PARAMS.name
_FIGURES = "plots"
_OUR_SCRIPTS = "validate|rebuild_ex3|ingest|subset|split|train|score|evaluate|plot|report"


@dataclass(frozen=True, eq=False)
class Stage:
    file: str  # its dvc.yaml
    name: str
    definition: StageDefinition
    deps: dict[str, str]  # how each local path is spelled
    outs: dict[str, str]
    flags: dict[str, dict[str, Any]]  # of each out
    params: dict[str, dict[str, Any]]  # the values, by file and key

    @property
    def address(self) -> str:
        """What `dvc repro` calls it."""
        return self.name if self.file == MAIN else f"{self.file}:{self.name}"

    @cached_property
    def is_predictable(self) -> bool:
        """Whether its command, its params and local files alone decide if it is up to date."""
        has_url = any(map(_is_url, self.definition.get("deps", [])))
        return not (has_url or self.is_frozen or self.always_runs)

    @cached_property
    def script(self) -> list[str] | None:
        """The module and its arguments, if the engine may run it. Any other stage is for DVC.

        Only our own scripts are known to need no git, cache or remote.
        """
        command = str(self.definition["cmd"])
        ours = re.fullmatch(rf"python -m stages\.({_OUR_SCRIPTS})( [\w-]+)*", command)
        plain = self.file == MAIN and "wdir" not in self.definition and self.is_predictable
        return command.split()[2:] if ours and plain else None

    @property
    def is_frozen(self) -> bool:
        return bool(self.definition.get("frozen"))

    @property
    def always_runs(self) -> bool:
        lists_nothing = not (self.definition.get("deps") or self.params or self.outs)
        return bool(self.definition.get("always_changed")) or lists_nothing

    @property
    def draws(self) -> bool:
        return bool(self.outs) and all(within(out, _FIGURES) for out in self.outs)

    @property
    def can_wait(self) -> bool:
        """Whether a sweep may leave it for `dvc repro`, which would then give the same result."""
        return self.draws and not (self.is_frozen or self.users_persistent_outs)

    @property
    def persistent_outs(self) -> list[str]:
        return [out for out in self.outs if self.flags[out].get("persist")]

    @property
    def users_persistent_outs(self) -> list[str]:
        return [] if self.script else self.persistent_outs

    def is_cached(self, out: str) -> bool:
        return bool(self.flags[out].get("cache", True))

    def entry(self, deps: Iterable[Content], outs: Iterable[Content] = ()) -> LockEntry:
        """Its part of the lock. Without `outs`, they are named only."""
        records = {out.path: out.record for out in outs}
        entry = {
            "cmd": self.definition["cmd"],
            "deps": [{"path": self.deps[dep.path]} | dep.record for dep in deps],
            "params": self.params,
            "outs": [{"path": text} | records.get(path, {}) for path, text in self.outs.items()],
        }
        return {key: value for key, value in entry.items() if value}


class Pipelines:
    """All the dvc.yaml files of the snapshot, and their locks."""

    def __init__(self, dvc: DvcRepository, snapshot: Snapshot) -> None:
        self._dvc, self._snapshot = dvc, snapshot
        files = [MAIN, *(f for f in snapshot.tracked(f"*/{MAIN}") if not dvc.ignores(f))]
        self._contents = {file: snapshot.read_yaml(file) for file in files}
        self.locks = {file: Lock.read((snapshot.project / file).parent) for file in files}

    def locked(self, stage: Stage) -> LockEntry:
        return self.locks[stage.file].stages.get(stage.name, {})

    def stages(self, params: Params, params_text: bytes) -> list[Stage]:
        (self._snapshot.project / _PARAMS).write_bytes(params_text)  # DVC reads it there
        stages = []
        for file, content in self._contents.items():
            folder = (self._snapshot.project / file).parent
            for name, definition in self._dvc.resolve(folder, content).items():
                with under_key(f"{file}: {name}: "):
                    stages.append(self._stage(file, name, definition, params))
        return stages

    def former_outputs(self) -> Iterator[str]:
        """What the lock has for the stages of a `foreach`, some of whose entries may have left."""
        lock = self.locks[MAIN]
        for name in lock.stages:
            group = self._contents[MAIN]["stages"].get(name.partition("@")[0], {})
            if "foreach" in group and "wdir" not in group["do"]:
                yield from lock.outs(name)

    def _stage(self, file: str, name: str, definition: StageDefinition, params: Params) -> Stage:
        folder = _located(os.path.dirname(file), definition.get("wdir", "."))  # noqa: PTH120
        flags = dvc_internals.output_flags(definition)
        for text in flags:
            if _is_url(text) or not self._snapshot.holds(_located(folder, text)):
                raise DigitlabError(
                    f"experiments would overwrite {text}. Write inside the project."
                )

        # DVC does not look at what a frozen stage depends on.
        inputs = {} if definition.get("frozen") else definition
        deps = {
            _spelled(folder, text): text for text in inputs.get("deps", []) if not _is_url(text)
        }
        values = {}
        for text, keys in sorted(dvc_internals.param_keys(inputs).items(), key=_params_order):
            content = self._params_in(_located(folder, text), params)
            values[text] = {key: _value(content, key) for key in sorted(keys or content)}
        return Stage(
            file,
            name,
            definition,
            deps={_located(folder, deps[spelled]): spelled for spelled in sorted(deps)},
            outs={_located(folder, text): text for text in sorted(flags)},
            flags={_located(folder, text): flags[text] for text in flags},
            params=values,
        )

    def _params_in(self, file: str, params: Params) -> Written:
        if file == _PARAMS:
            return params
        if not (self._snapshot.project / file).is_file():
            raise DigitlabError(f"git does not track its params file {file}. `git add` it.")
        return dict(dvc_internals.read_params_file(self._snapshot.project / file))


def _is_url(text: str) -> bool:
    return "://" in text


def _params_order(item: tuple[str, list[str]]) -> tuple[bool, str]:
    """A lock has params.yaml first, and then any other files by name."""
    return item[0] != _PARAMS, item[0]


@cache
def _located(folder: str, text: str) -> str:
    return Path(os.path.normpath(Path(folder, text))).as_posix()


@cache
def _spelled(folder: str, text: str) -> str:
    """DVC records an absolute path inside the project as a relative one."""
    inside = Path(text).is_relative_to(Path.cwd())
    return Path(os.path.relpath(text, folder)).as_posix() if inside else text


def _value(content: Any, key: str) -> Any:
    try:
        for part in [key] if key in content else key.split("."):
            content = content[int(part) if isinstance(content, list) else part]
    except (LookupError, TypeError, ValueError):
        raise DigitlabError(f"it reads {key}, which the params lack. Add it.") from None
    return content
