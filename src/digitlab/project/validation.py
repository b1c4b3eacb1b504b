"""Checking a whole params file, as far as that can be done without reading the data."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.machine import require_memory, usable_cores
from digitlab.core.settings import Seed, build
from digitlab.data.splits import SplitSettings
from digitlab.data.subset import SubsetSettings
from digitlab.models.external import External
from digitlab.project.pipeline import paths
from digitlab.readers.hints import Hints
from digitlab.training.folds import model_for

_RESERVED = ("precision", "recall", "f1", "accuracy")  # keys of metrics/summary.json
_TRACKED_CODE = "custom", *(f"src/digitlab/{n}" for n in ("core", "data", "models", "training"))


@dataclass
class _Params:
    seed: Seed
    headline: str
    datasets: dict[Any, Any]
    tasks: dict[Any, Any]
    models: dict[Any, Any]


@dataclass
class _Task:
    dataset: str
    seed: Seed | None = None
    subset: dict[Any, Any] | None = None
    split: dict[Any, Any] | None = None
    also_train: list[str] | None = None
    also_test: list[str] | None = None


def validate_params(content: Any) -> None:
    """Raise one error, which starts with the offending key."""
    usable_cores()
    params = build(_Params, content)
    for section in ("datasets", "tasks", "models"):
        _check_entries(section, content[section])
    for name, dataset in params.datasets.items():
        with under_key(f"datasets.{name}."):
            _check_dataset(dataset)
    for name, entry in params.tasks.items():
        with under_key(f"tasks.{name}."):
            task = build(_Task, entry)
            _check_among("dataset", task.dataset, params.datasets)
            _check_others("also_train", task.also_train or [], task.dataset, params.datasets)
            _check_others("also_test", task.also_test or [], task.dataset, params.datasets)
        with under_key(f"tasks.{name}.subset."):
            build(SubsetSettings, task.subset or {})
        with under_key(f"tasks.{name}.split."):
            build(SplitSettings, task.split or {})
    for name, model in params.models.items():
        with under_key(f"models.{name}."):
            _check_among("task", model.get("task"), params.tasks)
            _check_model(model, params.tasks[model["task"]])
    _check_among("headline", params.headline, params.models)


def _check_entries(section: str, entries: Mapping[Any, Any]) -> None:
    """Names become folders and stage names, also on file systems that ignore letter case."""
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


def _check_among(key: str, name: object, names: Mapping[str, Any]) -> None:
    if not isinstance(name, str) or name not in names:
        raise DigitlabError(f"{key}: there is no {name}. {suggest(name, names)}")


def _check_others(key: str, names: list[str], own: str, datasets: Mapping[str, Any]) -> None:
    for name in names:
        _check_among(key, name, datasets)
        if name == own:
            raise DigitlabError(f"{key}: {name} is the task's own dataset. List only others.")
        if names.count(name) > 1:
            raise DigitlabError(f"{key}: {name} is listed twice. List it once.")


def _check_dataset(dataset: Mapping[str, Any]) -> None:
    build(Hints, {key: value for key, value in dataset.items() if key not in ("path", "file")})
    if not isinstance(text := dataset.get("path"), str) or not text:
        raise DigitlabError("path: give the path of a file or a folder.")
    if text.startswith("~"):
        raise DigitlabError(f"path: DVC does not expand the ~ in {text}. Write the path in full.")
    if Path(text).parent.is_relative_to(paths.EX3):
        raise DigitlabError(
            f"path: the stage rebuild_ex3 wipes {paths.EX3}. Name that folder for the rebuilt ex3, "
            "and move files of your own to data/raw/."
        )
    if not Path(text).exists() and Path(text) != paths.EX3:
        raise DigitlabError(
            f"path: {text} does not exist. A queued or temporary experiment sees only what git "
            "or DVC tracks: `dvc add` the data, or give an absolute path."
        )
    file = dataset.get("file", "")
    if not isinstance(file, str) or Path(file).name != file or file == "..":
        raise DigitlabError(f"file: give the name of a file in the folder {text}, not {file!r}.")


def _check_model(settings: Mapping[str, Any], task: Mapping[str, Any]) -> None:
    if "binarize" in settings and (task.get("subset") or {}).get("binarize"):
        raise DigitlabError(
            "binarize: the task's pixels are binarized already. Set its subset.threshold instead."
        )
    loaded = set(sys.modules)
    model = model_for(settings, settings.get("seed", 0), None)
    with under_key("hidden: "):  # the train stage knows more
        require_memory(model.least_memory(), "Use a smaller model.")
    if isinstance(model, External):
        for name in sorted(
            {resolve_name(model.estimator).__module__, *sys.modules.keys() - loaded}
        ):
            if file := getattr(sys.modules.get(name), "__file__", None):
                _check_tracked(Path(file))


def _check_tracked(file: Path) -> None:
    """An edit to an estimator, or to what it imports, must retrain it."""
    here = Path.cwd()
    ours = file.is_relative_to(here) and "site-packages" not in file.parts
    if ours and not any(file.is_relative_to(here / folder) for folder in _TRACKED_CODE):
        raise DigitlabError(
            f"estimator: DVC would not notice edits to {file.relative_to(here)}. "
            "Move it into custom/."
        )
