"""Everything that digitlab takes from inside DVC and Hydra, which promise no stable names there.

pyproject.toml bounds their versions to those that the tests have passed with. To allow a newer one,
mend this module and run tests/experiments. Imports stand inside the functions, since importing DVC
takes longer than most stages and commands do.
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
    """The repository around the working directory, as it is now or in a commit."""
    from dvc.repo import Repo

    with _dvc_errors(), Repo() as repo, repo.switch(commit or "workspace"):
        yield DvcRepository(repo)


@contextmanager
def _dvc_errors() -> Iterator[None]:
    from dvc.exceptions import DvcException

    try:
        yield
    except DvcException as error:
        raise DigitlabError(f"DVC: {error}") from error


class StageState(NamedTuple):
    redefined_in: str | None  # the file that now defines the stage otherwise than the lock does
    deps: set[str]  # the local ones that DVC looks at now. The lock may still have others


class DvcRepository:
    """Paths are from the working directory, with forward slashes."""

    def __init__(self, repo: Any) -> None:
        self._repo = repo
        self.cache = DvcCache(repo)

    @property
    def composes_params(self) -> bool:
        """Whether `dvc exp run` writes params.yaml anew, from Hydra's config groups."""
        return bool(self._repo.config["hydra"].get("enabled"))

    def contains(self, path: str) -> bool:
        """False if the path is absolute, or leads out of the repository."""
        depth = len(Path(self._repo.fs.relpath(self._repo.fs.getcwd(), self._repo.root_dir)).parts)
        return not Path(path).is_absolute() and Path(path).parts.count("..") <= depth

    def exists(self, path: str) -> bool:
        return bool(self._repo.fs.exists(self._repo.fs.abspath(path)))

    def ignores(self, file: str) -> bool:
        return bool(self._repo.dvcignore.is_ignored_file(self._repo.fs.abspath(file)))

    def read(self, file: str) -> bytes:
        return bytes(self._repo.fs.read_bytes(self._repo.fs.abspath(file)))

    def hash_files(self, path: str) -> Iterator[tuple[str, str, int, bool]]:
        """Each file's path, hash and size, and whether it is executable."""
        from dvc_data.hashfile.build import build

        repo, fs = self._repo, self._repo.fs
        options = {"dry_run": True, "ignore": repo.dvcignore}
        _, about, found = build(repo.cache.local, fs.abspath(path), fs, "md5", **options)
        rows: Any = found if found.hash_info.isdir else [((), about, found.hash_info)]
        for parts, about, hashed in rows:
            yield "/".join([path, *parts]), hashed.value, about.size, about.isexec

    def output_hashes(self) -> dict[str, str]:
        """As all the .dvc files and all the pipelines' locks have recorded them, by path."""
        outs = (out for out in self._repo.index.outs if out.is_in_repo)
        relative = self._repo.fs.relpath
        return {Path(relative(out.fs_path)).as_posix(): out.hash_info.value for out in outs}

    def stage_states(self) -> dict[str, StageState]:
        """Each stage of dvc.yaml, held against its entry in the lock."""
        from dvc.dependency import ParamsDependency

        states = {}
        for stage in self._repo.stage.collect(paths.PIPELINE.name):
            deps = [] if stage.frozen else stage.deps
            params = [dep for dep in deps if isinstance(dep, ParamsDependency)]
            local = [dep for dep in deps if dep not in params and "://" not in dep.def_path]
            changed = next((dep.def_path for dep in params if dep.status()), None)
            # A dep or an out that the lock lacks has no hash. An absolute path is left to the
            # lock, which may spell it otherwise.
            relative = [dep for dep in local if not Path(dep.def_path).is_absolute()]
            if stage.cmd_changed or not all(each.hash_info for each in (*relative, *stage.outs)):
                changed = paths.PIPELINE.name
            states[stage.name] = StageState(changed, {dep.def_path for dep in local})
        return states

    def resolve(self, folder: Path, pipeline: dict[str, Any]) -> dict[str, StageDefinition]:
        """The stages of a dvc.yaml in this folder, with `foreach` and each ${...} expanded."""
        from dvc.parsing import DataResolver

        with _dvc_errors():
            return dict(DataResolver(self._repo, str(folder), pipeline).resolve()["stages"])

    def share_settings(self, copy: Path) -> None:
        """Give a copy of the project this one's cache, remotes and local settings."""
        from configobj import ConfigObj
        from dvc.config import _pack_named

        settings = self._repo.config.load_config_to_level()  # in which all paths are absolute
        settings["cache"]["dir"] = self._repo.cache.local_cache_dir
        # DVC's own writer of this file would fail on a path that is not ASCII.
        file = ConfigObj(_pack_named(settings), encoding="utf-8")
        file.filename = str(copy / os.path.relpath(self._repo.dvc_dir) / "config.local")
        file.write()


class DvcCache:
    """DVC's cache of files by their hash, and its run cache of stages' results by their inputs."""

    def __init__(self, repo: Any) -> None:
        self._objects, self._runs = repo.cache.local, Path(repo.stage_cache.cache_dir)

    def path_of(self, md5: str) -> Path:
        return Path(self._objects.oid_to_path(md5))

    def holds(self, md5: str) -> bool:
        """False also for a file that has been damaged."""
        return bool(self._objects.exists(md5))

    def move_in(self, draft: Path, md5: str) -> None:
        self._move(draft, self.path_of(md5))
        self._objects.protect(str(self.path_of(md5)))

    def newest_run(self, key: str) -> Path | None:
        """The file with the lock entry that DVC would restore for this key."""
        runs = (self._runs / key[:2] / key).glob("?" * len(key))
        return max(runs, key=os.path.getmtime, default=None)

    def move_in_run(self, draft: Path, entry: LockEntry) -> None:
        from dvc.stage.cache import _get_cache_hash

        key = run_key(entry)
        self._move(draft, self._runs / key[:2] / key / _get_cache_hash(entry))

    def _move(self, draft: Path, place: Path) -> None:
        self._objects.makedirs(str(place.parent))
        self._objects.move(str(draft), str(place))


def run_key(entry: LockEntry) -> str:
    """DVC's fingerprint of all that decides a stage's outputs."""
    from dvc.stage.cache import _get_cache_hash

    return str(_get_cache_hash(dict(entry), key=True))


def output_flags(definition: StageDefinition) -> dict[str, dict[str, Any]]:
    """A stage's outputs, metrics and plots, each with its flags, such as `cache: false`."""
    from dvc.output import _merge_data

    parts = (_merge_data(definition.get(part, [])) for part in ("outs", "metrics", "plots"))
    return {path: flags for part in parts for path, flags in part.items()}


def param_keys(definition: StageDefinition) -> dict[str, list[str]]:
    """The keys that a stage lists, by file. None at all means the whole file."""
    from dvc.dependency import _merge_params

    return dict(_merge_params(definition.get("params", [])))


def read_params_file(file: Path) -> Any:
    """In any format that DVC takes: YAML, JSON, TOML or Python."""
    from dvc.fs import localfs
    from dvc.utils.serialize import load_path

    with _dvc_errors():
        return load_path(str(file), localfs)


def unignored_files(project: Path, folder: Path) -> list[Path]:
    """What the project's .dvcignore leaves of a folder."""
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    ignore = DvcIgnoreFilter(localfs, str(root_of(project) or project.absolute()))
    return list(map(Path, ignore.find(localfs, localfs.abspath(str(folder)))))


def root_of(project: Path) -> Path | None:
    """The folder with .dvc in it, which may lie above the project's."""
    project = project.absolute()
    return next((each for each in (project, *project.parents) if (each / ".dvc").is_dir()), None)


def yaml_text(content: Any) -> str:
    """In the layout of the files that DVC writes."""
    from dvc.utils.serialize import dumps_yaml

    return str(dumps_yaml(content))


def remove_from_lock(stages: list[str]) -> None:
    """A stage may do this: DVC reads the lock anew before it records each stage."""
    from dvc.utils.serialize import parse_yaml_for_update

    lock = parse_yaml_for_update(paths.LOCK.read_text("utf-8"), paths.LOCK.name)
    for name in stages:
        del lock["stages"][name]
    write_text(paths.LOCK, yaml_text(lock))


def set_params(file: Path, overrides: list[str]) -> None:
    """What `dvc exp run -S` does to a params file. It also imposes DVC's layout on it."""
    from dvc.utils.hydra import apply_overrides

    with _dvc_errors():
        apply_overrides(str(file), overrides)


@cache
def _override_parser() -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    return OverridesParser.create()


def parse_override(text: str) -> "Override":
    return cast("Override", _override_parser().parse_overrides([text])[0])


def lists_its_values(override: "Override") -> bool:
    """False for a range of real numbers, and for a pattern."""
    from hydra.core.override_parser.types import ValueType

    return override.value_type not in (ValueType.INTERVAL_SWEEP, ValueType.GLOB_CHOICE_SWEEP)


def apply_override(override: "Override", config: "DictConfig") -> None:
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    ConfigLoaderImpl._apply_overrides_to_config([override], config)
