"""Reads the stages of the project's dvc.yaml files, filled in for one setting of the params.

Such a setting is called a *point*. The files are read from the *snapshot*, which is a copy of the
project that the sweep took when it started.

The sweep engine names every path relative to the project's folder, with forward slashes. A dvc.lock
may spell the same path differently, because there it is relative to the stage's working directory.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, under_key
from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.project import dvc_internals
from digitlab.project.contents import HashedPath, is_within
from digitlab.project.dvc_internals import DvcRepository, StageDefinition
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock, LockEntry
from digitlab.project.pipeline.params import Params, WrittenParams

MAIN_PIPELINE = paths.PIPELINE.name
_PARAMS = paths.PARAMS.name
_FIGURES = "plots"
_SHIPPED_SCRIPTS = "validate|rebuild_ex3|ingest|subset|split|train|score|evaluate|plot|report"


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of a dvc.yaml, such as train@ex3_mlp, with one point's params filled in."""

    file: str  # the dvc.yaml that defines it
    name: str
    definition: StageDefinition
    deps: dict[str, str]  # each local dep's path, and how dvc.lock spells it
    outs: dict[str, str]  # each output's path, and how dvc.lock spells it
    flags: dict[str, dict[str, Any]]  # each output's flags, such as `cache` and `persist`
    params: dict[str, dict[str, Any]]  # the values that it reads, by params file and key

    @property
    def address(self) -> str:
        """The target that names this stage to `dvc repro`."""
        return self.name if self.file == MAIN_PIPELINE else f"{self.file}:{self.name}"

    @cached_property
    def has_known_inputs(self) -> bool:
        """Whether the command, the params and local files alone decide if the stage must run.

        That is not so for a stage that depends on a URL, is frozen, or runs every time.
        """
        has_url = any(_is_url(dep) for dep in self.definition.get("deps", []))
        return not (has_url or self.is_frozen or self.always_runs)

    @cached_property
    def script(self) -> list[str] | None:
        """The stage's module and arguments, such as ["stages.train", "ex3_mlp"], or None.

        The sweep engine runs a stage without DVC only if it is one of the scripts that digitlab
        ships, since those need no git, cache or remote. For any other stage this is None.
        """
        command = str(self.definition["cmd"])
        is_shipped = re.fullmatch(rf"python -m stages\.({_SHIPPED_SCRIPTS})( [\w-]+)*", command)
        runs_in_project_folder = self.file == MAIN_PIPELINE and "wdir" not in self.definition
        if is_shipped and runs_in_project_folder and self.has_known_inputs:
            return command.removeprefix("python -m ").split()
        return None

    @property
    def is_frozen(self) -> bool:
        return bool(self.definition.get("frozen"))

    @property
    def always_runs(self) -> bool:
        """Whether DVC runs the stage every time, even if nothing has changed.

        It does so if the stage is marked `always_changed`, or lists no deps, params or outputs.
        """
        lists_nothing = not (self.definition.get("deps") or self.params or self.outs)
        return bool(self.definition.get("always_changed")) or lists_nothing

    @property
    def is_skippable(self) -> bool:
        """Whether a sweep may leave this stage for a later `dvc repro`, because it only draws.

        All its outputs must lie in plots/. A frozen stage is not skipped, since `dvc repro` would
        never run it. Nor is a user's stage with `persist` outputs, which may build on every run.
        """
        only_draws = bool(self.outs) and all(is_within(out, _FIGURES) for out in self.outs)
        return only_draws and not (self.is_frozen or self.users_persistent_outs)

    @property
    def persistent_outs(self) -> list[str]:
        """The outputs marked `persist`, which DVC does not delete before it runs the stage."""
        return [out for out in self.outs if self.flags[out].get("persist")]

    @property
    def users_persistent_outs(self) -> list[str]:
        """The stage's `persist` outputs if the user wrote the stage, and [] if digitlab ships it.

        A user's stage may add to the old content of such an output, so that content must be kept.
        """
        return [] if self.script else self.persistent_outs

    def is_cached(self, out: str) -> bool:
        """Return whether this output goes into DVC's cache. If not, it is committed to git."""
        return bool(self.flags[out].get("cache", True))

    def lock_entry(self, deps: Iterable[HashedPath], outs: Iterable[HashedPath] = ()) -> LockEntry:
        """Build the stage's entry in dvc.lock. Without `outs`, the outputs get no hashes."""
        records = {out.path: out.lock_record for out in outs}
        entry = {
            "cmd": self.definition["cmd"],
            "deps": [{"path": self.deps[dep.path]} | dep.lock_record for dep in deps],
            "params": self.params,
            "outs": [
                {"path": spelling} | records.get(path, {}) for path, spelling in self.outs.items()
            ],
        }
        return {key: value for key, value in entry.items() if value}


class Pipelines:
    """All the snapshot's dvc.yaml files that belong to this DVC project, and their locks."""

    def __init__(self, dvc: DvcRepository, snapshot: ProjectSnapshot) -> None:
        self._dvc, self._snapshot = dvc, snapshot
        in_subfolders = snapshot.tracked_files(f"*/{MAIN_PIPELINE}")
        files = [MAIN_PIPELINE, *(file for file in in_subfolders if not dvc.ignores(file))]
        self._parsed = {file: snapshot.read_yaml(file) for file in files}
        self.locks = {file: Lock.read((snapshot.project / file).parent) for file in files}

    def locked_entry(self, stage: Stage) -> LockEntry:
        """Return the stage's entry in the snapshot's dvc.lock, which is empty if it never ran."""
        return self.locks[stage.file].stages.get(stage.name, {})

    def stages(self, params: Params, params_text: bytes) -> list[Stage]:
        """Return the stages of every dvc.yaml for these params, whose YAML is `params_text`."""
        (self._snapshot.project / _PARAMS).write_bytes(params_text)  # DVC reads it from there
        stages = []
        for file, pipeline in self._parsed.items():
            folder = (self._snapshot.project / file).parent
            for name, definition in self._dvc.resolve(folder, pipeline).items():
                with under_key(f"{file}: {name}: "):
                    stages.append(self._stage(file, name, definition, params))
        return stages

    def locked_foreach_outputs(self) -> Iterator[str]:
        """Yield the path of each output that the main dvc.lock records for a `foreach` stage.

        These stages loop over datasets, tasks or models. If a point removes one of those entries,
        the lock still lists its outputs, and the caller uses this method to find them.
        """
        lock = self.locks[MAIN_PIPELINE]
        for name in lock.stages:
            group = self._parsed[MAIN_PIPELINE]["stages"].get(name.partition("@")[0], {})
            if "foreach" in group and "wdir" not in group["do"]:
                yield from lock.outs(name)

    def _stage(self, file: str, name: str, definition: StageDefinition, params: Params) -> Stage:
        """Build the `Stage` called `name` from its `definition` in the dvc.yaml `file`.

        Its deps, outputs and params are sorted as DVC sorts them in dvc.lock.
        """
        folder = _project_path(os.path.dirname(file), definition.get("wdir", "."))  # noqa: PTH120
        flags = dvc_internals.output_flags(definition)
        for out in flags:
            if _is_url(out) or not self._snapshot.contains(_project_path(folder, out)):
                raise DigitlabError(f"experiments would overwrite {out}. Write inside the project.")

        # DVC does not look at what a frozen stage depends on.
        inputs = {} if definition.get("frozen") else definition
        local_deps = [dep for dep in inputs.get("deps", []) if not _is_url(dep)]
        spellings = sorted((_lock_spelling(folder, dep), dep) for dep in local_deps)
        values = {}
        for params_file, keys in sorted(dvc_internals.param_keys(inputs).items(), key=_lock_order):
            content = self._read_params(_project_path(folder, params_file), params)
            keys_read = keys or content  # a stage that lists no keys reads the whole file
            values[params_file] = {key: _value_at(content, key) for key in sorted(keys_read)}
        return Stage(
            file,
            name,
            definition,
            deps={_project_path(folder, dep): spelling for spelling, dep in spellings},
            outs={_project_path(folder, out): out for out in sorted(flags)},
            flags={_project_path(folder, out): flags[out] for out in flags},
            params=values,
        )

    def _read_params(self, file: str, params: Params) -> WrittenParams:
        """Return the content of a params file. For params.yaml, that is the point's `params`."""
        if file == _PARAMS:
            return params
        if not (self._snapshot.project / file).is_file():
            raise DigitlabError(f"git does not track its params file {file}. `git add` it.")
        return dict(dvc_internals.read_params_file(self._snapshot.project / file))


def _is_url(path: str) -> bool:
    return "://" in path


def _lock_order(file_and_keys: tuple[str, list[str]]) -> tuple[bool, str]:
    """Sort params files as dvc.lock does: params.yaml first, and then the others by name."""
    file, _ = file_and_keys
    return file != _PARAMS, file


@cache
def _project_path(folder: str, path: str) -> str:
    """Turn a path that is relative to `folder` into one that is relative to the project."""
    return Path(os.path.normpath(Path(folder, path))).as_posix()


@cache
def _lock_spelling(folder: str, dep: str) -> str:
    """Return the path under which dvc.lock lists a dep of a stage that runs in `folder`.

    DVC makes an absolute path relative if it leads into the project. Other paths stay as written.
    """
    is_absolute_in_project = Path(dep).is_relative_to(Path.cwd())
    return Path(os.path.relpath(dep, folder)).as_posix() if is_absolute_in_project else dep


def _value_at(content: Any, key: str) -> Any:
    """Look up a dotted key, such as models.mlp.hidden.0, in the content of a params file."""
    try:
        for part in [key] if key in content else key.split("."):
            content = content[int(part) if isinstance(content, list) else part]
    except (LookupError, TypeError, ValueError):
        raise DigitlabError(f"it reads {key}, which the params lack. Add it.") from None
    return content
