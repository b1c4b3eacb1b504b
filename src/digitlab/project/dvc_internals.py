"""The only module that uses the private APIs of DVC and Hydra, which may change in any release.

pyproject.toml limits both to the versions that the tests have passed with. To allow a newer one,
update this module and run tests/experiments. The imports are inside the functions, because
importing DVC takes longer than most stages and commands take to run.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from digitlab.core.errors import DigitlabError
from digitlab.core.files import write_text
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import LockEntry

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override as Override
    from omegaconf import DictConfig

StageDefinition = dict[str, Any]  # a stage as dvc.yaml has it, with each ${...} filled in


@contextmanager
def open_dvc(commit: str | None = None) -> Iterator["DvcRepository"]:
    """Open the working directory's DVC repository, to read `commit` or else the workspace."""
    from dvc.repo import Repo

    with _dvc_errors(), Repo() as repo, repo.switch(commit or "workspace"):
        yield DvcRepository(repo)


@contextmanager
def _dvc_errors() -> Iterator[None]:
    """Turn DVC's exceptions into a `DigitlabError`, which is shown without a traceback."""
    from dvc.exceptions import DvcException

    try:
        yield
    except DvcException as error:
        raise DigitlabError(f"DVC: {error}") from error


class StageState(NamedTuple):
    """How a stage's present definition compares with its entry in dvc.lock."""

    redefined_in: str | None  # dvc.yaml or a params file, if the stage has changed there
    deps: set[str]  # the local paths that it depends on now. The lock may still list others


class DvcRepository:
    """An open DVC repository. Paths are relative to the working directory, with forward slashes."""

    def __init__(self, repo: Any) -> None:
        self._repo = repo
        self.cache = DvcCache(repo)

    @property
    def composes_params(self) -> bool:
        """Whether `dvc exp run` writes params.yaml anew, from Hydra's config groups."""
        return bool(self._repo.config["hydra"].get("enabled"))

    def exists(self, path: str) -> bool:
        return bool(self._repo.fs.exists(self._repo.fs.abspath(path)))

    def ignores(self, file: str) -> bool:
        """Return whether .dvcignore lists the file, or it belongs to a nested DVC project."""
        return bool(self._repo.dvcignore.is_ignored_file(self._repo.fs.abspath(file)))

    def read(self, file: str) -> bytes:
        return bytes(self._repo.fs.read_bytes(self._repo.fs.abspath(file)))

    def hash_files(self, path: str) -> Iterator[tuple[str, str, int, bool]]:
        """Yield (path, md5, size, is executable) for a file, or for each file in a folder."""
        from dvc_data.hashfile.build import build

        repo, fs = self._repo, self._repo.fs
        options = {"dry_run": True, "ignore": repo.dvcignore}
        _, metadata, hashed = build(repo.cache.local, fs.abspath(path), fs, "md5", **options)
        # A hashed folder iterates as (parts of the relative path, metadata, hash) for each file.
        files: Any = hashed if hashed.hash_info.isdir else [((), metadata, hashed.hash_info)]
        for parts, metadata, hash_info in files:
            yield "/".join([path, *parts]), hash_info.value, metadata.size, metadata.isexec

    def output_hashes(self) -> dict[str, str]:
        """Map the path of each output in any .dvc file or dvc.lock to its recorded hash."""
        outs = (out for out in self._repo.index.outs if out.is_in_repo)
        relative = self._repo.fs.relpath
        return {Path(relative(out.fs_path)).as_posix(): out.hash_info.value for out in outs}

    def stage_states(self) -> dict[str, StageState]:
        """Return, by stage name, how each stage of dvc.yaml differs from its entry in dvc.lock.

        A stage counts as redefined if its command or its params have changed, or if it has a new
        dep or output. The content of the deps is not looked at.
        """
        from dvc.dependency import ParamsDependency

        states = {}
        for stage in self._repo.stage.collect(paths.PIPELINE.name):
            deps = [] if stage.frozen else stage.deps
            params = [dep for dep in deps if isinstance(dep, ParamsDependency)]
            local = [dep for dep in deps if dep not in params and "://" not in dep.def_path]
            redefined_in = next((dep.def_path for dep in params if dep.status()), None)
            # A dep or an output that is new in dvc.yaml has no hash yet. Absolute deps are not
            # checked for that, because the lock may list them by a relative path.
            relative = [dep for dep in local if not Path(dep.def_path).is_absolute()]
            if stage.cmd_changed or not all(path.hash_info for path in (*relative, *stage.outs)):
                redefined_in = paths.PIPELINE.name
            states[stage.name] = StageState(redefined_in, {dep.def_path for dep in local})
        return states

    def resolve(self, folder: Path, pipeline: dict[str, Any]) -> dict[str, StageDefinition]:
        """Return a dvc.yaml's stages by name, with `foreach` expanded and each ${...} filled in.

        `pipeline` is the parsed file, and `folder` is where it lies.
        """
        from dvc.parsing import DataResolver

        with _dvc_errors():
            return dict(DataResolver(self._repo, str(folder), pipeline).resolve()["stages"])

    def share_settings(self, copy: Path) -> None:
        """Make the project's copy in the folder `copy` use this repository's cache and settings.

        All the settings, including the remotes, are written into the copy's .dvc/config.local.
        """
        from configobj import ConfigObj
        from dvc.config import _pack_named

        settings = self._repo.config.load_config_to_level()  # DVC makes all their paths absolute
        settings["cache"]["dir"] = self._repo.cache.local_cache_dir
        # DVC's own writer of this file would fail on a path that is not ASCII.
        file = ConfigObj(_pack_named(settings), encoding="utf-8")
        file.filename = str(copy / os.path.relpath(self._repo.dvc_dir) / "config.local")
        file.write()


class DvcCache:
    """DVC's two caches: the file cache and the run cache.

    The file cache holds the outputs of stages, each file under its hash. The run cache holds the
    lock entry of each past run of a stage, under a *run key*, which is a hash of that run's inputs.
    """

    def __init__(self, repo: Any) -> None:
        self._objects, self._runs = repo.cache.local, Path(repo.stage_cache.cache_dir)

    def path_of(self, md5: str) -> Path:
        return Path(self._objects.oid_to_path(md5))

    def holds(self, md5: str) -> bool:
        """Return whether the cache has an undamaged file with this hash."""
        return bool(self._objects.exists(md5))

    def move_in(self, file: Path, md5: str) -> None:
        """Move a file that has this hash into the cache, and make it read-only."""
        self._move(file, self.path_of(md5))
        self._objects.protect(str(self.path_of(md5)))

    def newest_run(self, key: str) -> Path | None:
        """Return the newest file that the run cache has for this run key, or None.

        That is the file from which DVC itself would restore the stage.
        """
        # Each run's file is named by a hash as long as the key. The glob skips temporary files.
        runs = (self._runs / key[:2] / key).glob("?" * len(key))
        return max(runs, key=os.path.getmtime, default=None)

    def move_in_run(self, file: Path, entry: LockEntry) -> None:
        """Move a file that holds `entry` as YAML into the run cache."""
        from dvc.stage.cache import _get_cache_hash

        key = run_key(entry)
        self._move(file, self._runs / key[:2] / key / _get_cache_hash(entry))

    def _move(self, source: Path, target: Path) -> None:
        self._objects.makedirs(str(target.parent))
        self._objects.move(str(source), str(target))


def run_key(entry: LockEntry) -> str:
    """Return the key under which DVC's run cache stores the stage with this lock entry.

    The key is a hash of the stage's command, deps and params, and of the paths of its outputs.
    """
    from dvc.stage.cache import _get_cache_hash

    return str(_get_cache_hash(dict(entry), key=True))


def output_flags(definition: StageDefinition) -> dict[str, dict[str, Any]]:
    """Map each output, metric and plot of a stage to its flags, such as `cache: false`."""
    from dvc.output import _merge_data

    parts = (_merge_data(definition.get(part, [])) for part in ("outs", "metrics", "plots"))
    return {path: flags for part in parts for path, flags in part.items()}


def param_keys(definition: StageDefinition) -> dict[str, list[str]]:
    """Map each params file of a stage to the keys that it reads. An empty list means all keys."""
    from dvc.dependency import _merge_params

    return dict(_merge_params(definition.get("params", [])))


def read_params_file(file: Path) -> Any:
    """Parse a params file in any format that DVC takes: YAML, JSON, TOML or Python."""
    from dvc.fs import localfs
    from dvc.utils.serialize import load_path

    with _dvc_errors():
        return load_path(str(file), localfs)


def unignored_files(project: Path, folder: Path) -> list[Path]:
    """List the files below `folder`, except those that the project's .dvcignore excludes."""
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    ignore = DvcIgnoreFilter(localfs, str(dvc_root(project) or project.absolute()))
    return list(map(Path, ignore.find(localfs, localfs.abspath(str(folder)))))


def dvc_root(project: Path) -> Path | None:
    """Return the nearest folder at or above `project` that has a .dvc folder, if there is one."""
    folders = project.absolute(), *project.absolute().parents
    return next((folder for folder in folders if (folder / ".dvc").is_dir()), None)


def yaml_text(content: Any) -> str:
    """Format `content` as YAML, exactly as DVC writes its own files."""
    from dvc.utils.serialize import dumps_yaml

    return str(dumps_yaml(content))


def remove_from_lock(stages: list[str]) -> None:
    """Delete these stages' entries from dvc.lock.

    This is safe during `dvc repro`, because DVC reads the lock again before it records each stage.
    """
    from dvc.utils.serialize import parse_yaml_for_update

    lock = parse_yaml_for_update(paths.LOCK.read_text("utf-8"), paths.LOCK.name)
    for name in stages:
        del lock["stages"][name]
    write_text(paths.LOCK, yaml_text(lock))


def set_params(file: Path, overrides: list[str]) -> None:
    """Apply overrides to a params file as `dvc exp run -S` does, which also reformats the file."""
    from dvc.utils.hydra import apply_overrides

    with _dvc_errors():
        apply_overrides(str(file), overrides)


@cache
def _override_parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def parse_override(text: str) -> "Override":
    """Parse KEY=VALUE by Hydra's grammar, which is that of `dvc exp run -S`."""
    return cast("Override", _override_parser().parse_overrides([text])[0])


def lists_its_values(override: "Override") -> bool:
    """Return whether an override's values can be listed. Those of interval() and glob() cannot."""
    from hydra.core.override_parser.types import ValueType

    return override.value_type not in (ValueType.INTERVAL_SWEEP, ValueType.GLOB_CHOICE_SWEEP)


def apply_override(override: "Override", config: "DictConfig") -> None:
    """Set, add or delete the override's key in `config`, in place."""
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    ConfigLoaderImpl._apply_overrides_to_config([override], config)
