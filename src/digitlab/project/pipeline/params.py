"""Reads params.yaml into typed objects for its datasets, tasks and models, and checks them.

Only the structure is checked here. The settings of a dataset's reader and of a model's learner are
checked in `project/validation.py`.

A *task* selects some classes of a dataset and says how to split their images. Each model belongs to
one task. Throughout this module, `written` is a part of params.yaml as the user wrote it: plain
dicts, with no defaults filled in.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.settings import Seed, build, checked
from digitlab.data.splits import SplitSettings
from digitlab.data.subset import SubsetSettings
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.yaml_parser import parse_yaml

WrittenParams = Mapping[str, Any]
# No model may have one of these names, because metrics/summary.json has them as keys too.
_RESERVED = ("precision", "recall", "f1", "accuracy")


@dataclass(frozen=True)
class DatasetEntry:
    """One entry under `datasets` in params.yaml."""

    name: str
    path: Path  # the file or folder that DVC watches
    file: str  # the one file to read in that folder, or "" to read all of `path`
    hints: WrittenParams  # the entry's other keys, which tell the reader about the format

    @classmethod
    def of(cls, name: str, written: WrittenParams) -> "DatasetEntry":
        hints = {key: value for key, value in written.items() if key not in ("path", "file")}
        return cls(name, Path(written["path"]), written.get("file", ""), hints)


@dataclass(frozen=True)
class TaskEntry:
    """One entry under `tasks` in params.yaml: some classes of a dataset, and how to split them."""

    name: str
    dataset: str
    seed: int  # chooses the task's rows: its sample, its folds and its test rows
    also_train: list[str]  # other datasets, whose images are added to the training rows
    also_test: list[str]  # other datasets, on which the task's models are scored as well
    written: WrittenParams

    @classmethod
    def of(cls, name: str, written: WrittenParams, default_seed: int) -> "TaskEntry":
        seed = default_seed if written.get("seed") is None else int(written["seed"])
        also_train, also_test = written.get("also_train") or [], written.get("also_test") or []
        return cls(name, written["dataset"], seed, also_train, also_test, written)

    @cached_property
    def subset(self) -> SubsetSettings:
        with under_key(f"tasks.{self.name}.subset."):
            return build(SubsetSettings, self.written.get("subset") or {})

    @cached_property
    def split(self) -> SplitSettings:
        with under_key(f"tasks.{self.name}.split."):
            return build(SplitSettings, self.written.get("split") or {})

    @property
    def extra_datasets(self) -> list[str]:
        """The datasets in also_train and also_test, each named once."""
        return list(dict.fromkeys(self.also_train + self.also_test))

    @property
    def datasets(self) -> list[str]:
        """The task's own dataset, and then its extra ones."""
        return [self.dataset, *self.extra_datasets]


@dataclass(frozen=True)
class ModelEntry:
    """One entry under `models` in params.yaml. `written` holds all its keys."""

    name: str
    task: str
    written: WrittenParams

    @property
    def folder(self) -> Path:
        return paths.model_folder(self.task, self.name)


class Params(Mapping[str, Any]):
    """All of params.yaml. `params.tasks` is typed, and `params["tasks"]` is as the user wrote it.

    The constructor checks nothing, because a past experiment's params may be valid only for that
    experiment's code. Use `Params.checked` for params that are about to be run.
    """

    def __init__(self, written: WrittenParams) -> None:
        self._written = written
        self.seed = int(written["seed"])
        self.datasets = {
            name: DatasetEntry.of(name, entry) for name, entry in written["datasets"].items()
        }
        self.tasks = {
            name: TaskEntry.of(name, entry, self.seed) for name, entry in written["tasks"].items()
        }
        self.models = {
            name: ModelEntry(name, entry["task"], entry)
            for name, entry in written["models"].items()
        }
        self.headline: str = written["headline"]

    @classmethod
    def checked(cls, written: WrittenParams) -> "Params":
        """Build the params, or raise an error that starts with the first badly structured key."""
        _check_structure(written)
        return cls(written)

    def __getitem__(self, key: str) -> Any:
        return self._written[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._written)

    def __len__(self) -> int:
        return len(self._written)

    def task_of(self, model: str) -> TaskEntry:
        return self.tasks[self.models[model].task]

    def models_of(self, task: str) -> list[ModelEntry]:
        return [model for model in self.models.values() if model.task == task]

    def affecting(self, model: str) -> WrittenParams:
        """Return the part of the params that a model's scores depend on."""
        task = self.task_of(model)
        return {
            "seed": self["seed"],
            "datasets": {name: self["datasets"][name] for name in task.datasets},
            "tasks": {task.name: task.written},
            "models": {model: self.models[model].written},
        }

    @property
    def uses_ex3(self) -> bool:
        """Whether any dataset is ex3data, the digits of Andrew Ng's course, rebuilt from MNIST."""
        return any(dataset.path == paths.EX3 for dataset in self.datasets.values())


def read_params(check: bool = True) -> Params:
    """Read the working directory's params.yaml, and check its structure if `check` is set."""
    paths.require_project()
    written = parse_yaml(paths.PARAMS.read_bytes(), paths.PARAMS)
    return Params.checked(written) if check else Params(written)


@dataclass
class _TopKeys:
    """The keys at the top level of params.yaml, with the types that they are checked for."""

    seed: Seed
    headline: str
    datasets: dict[Any, Any]
    tasks: dict[Any, Any]
    models: dict[Any, Any]


@dataclass
class _TaskKeys:
    """The keys of an entry under `tasks`, with the types that they are checked for."""

    dataset: str
    seed: Seed | None = None
    subset: dict[Any, Any] | None = None
    split: dict[Any, Any] | None = None
    also_train: list[str] | None = None
    also_test: list[str] | None = None


def _check_structure(written: WrittenParams) -> None:
    """Check the top-level keys of params.yaml, the names of its entries, and their references.

    For example, each task must name a dataset that exists, and each model a task that exists.
    """
    checked(_TopKeys, written)
    for section in ("datasets", "tasks", "models"):
        _check_names(section, written[section])
    for name, dataset in written["datasets"].items():
        with under_key(f"datasets.{name}."):
            _check_location(dataset.get("path"), dataset.get("file", ""))
    for name, entry in written["tasks"].items():
        with under_key(f"tasks.{name}."):
            task = build(_TaskKeys, entry)
            _check_among("dataset", task.dataset, written["datasets"])
            for key, names in (("also_train", task.also_train), ("also_test", task.also_test)):
                _check_extra_datasets(key, names or [], task.dataset, written["datasets"])
    for name, model in written["models"].items():
        _check_among(f"models.{name}.task", model.get("task"), written["tasks"])
    _check_among("headline", written["headline"], written["models"])


def _check_names(section: str, entries: Mapping[Any, Any]) -> None:
    """Check the names of the `entries` in a `section`, and that each entry is a mapping.

    The names become parts of stage names and folder names. Some file systems ignore case, so two
    names may not differ in case alone.
    """
    seen = set()
    for name, entry in entries.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,59}", name):
            raise DigitlabError(
                f"{section}.{name}: a name is a letter, then up to 59 letters, digits, _ or -."
            )
        if name.lower() in seen or (section == "models" and name in _RESERVED):
            raise DigitlabError(f"{section}.{name}: this name is taken. Choose another.")
        if not isinstance(entry, Mapping):
            raise DigitlabError(f"{section}.{name}: expected `key: value` lines, not {entry!r}.")
        seen.add(name.lower())


def _check_location(path: object, file: object) -> None:
    """Check the `path` and the `file` of a dataset's entry."""
    if not isinstance(path, str) or not path:
        raise DigitlabError("path: give the path of a file or a folder.")
    if path.startswith("~"):
        raise DigitlabError(f"path: DVC does not expand the ~ in {path}. Write the path in full.")
    if Path(path).parent.is_relative_to(paths.EX3):
        raise DigitlabError(
            f"path: the stage rebuild_ex3 wipes {paths.EX3}. Name that folder for the rebuilt ex3, "
            "and move files of your own to data/raw/."
        )
    if not isinstance(file, str) or Path(file).name != file or file == "..":
        raise DigitlabError(f"file: give the name of a file in the folder {path}, not {file!r}.")


def _check_among(key: str, name: object, names: WrittenParams) -> None:
    """Check that `name`, which is the value of `key`, is one of `names`."""
    if not isinstance(name, str) or name not in names:
        raise DigitlabError(f"{key}: there is no {name}. {suggest(name, names)}")


def _check_extra_datasets(
    key: str, names: list[str], task_dataset: str, datasets: WrittenParams
) -> None:
    """Check the `names` that a task lists under `key`, which is also_train or also_test."""
    for name in names:
        _check_among(key, name, datasets)
        if name == task_dataset:
            raise DigitlabError(f"{key}: {name} is the task's own dataset. List only others.")
        if names.count(name) > 1:
            raise DigitlabError(f"{key}: {name} is listed twice. List it once.")
