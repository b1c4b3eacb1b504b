"""Parses overrides, and applies them to params. Sweeps, searches and `promote` all use this.

An *override* is a KEY=VALUE text as `dvc exp run -S` takes it, such as `models.ex3_mlp.epochs=5`.
A `+` in front adds a new key, and a `~` removes one.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from digitlab.core.errors import DigitlabError, suggest
from digitlab.project.dvc_internals import apply_override, parse_override
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, WrittenParams

if TYPE_CHECKING:
    from digitlab.project.dvc_internals import Override


@cache
def parse(override: str) -> "Override":
    """Parse an override, or raise an error that shows how to write one."""
    try:
        return parse_override(override)
    except HydraException as error:
        raise DigitlabError(
            f"cannot read {override}. Write KEY=V1,V2, in quotes if it has brackets: "
            "'models.mnist38_mlp.hidden=[50],[100]'. Text with other signs needs quotes of its "
            """own: "datasets.mine.path='/data/día 1'"."""
        ) from error


def key_of(override: str) -> str:
    """Return an override's dotted key, without any + or ~ in front."""
    return override.lstrip("+~").partition("=")[0]


def with_overrides(params: WrittenParams, overrides: Iterable[str]) -> WrittenParams:
    """Return the params with the overrides applied as DVC does, except that new keys need no +."""
    config = OmegaConf.create(dict(params))
    try:
        for override in overrides:
            if not override.startswith("+"):
                _require_entry(config, key_of(override))
            # To Hydra, ++ means: set the key, whether or not it exists.
            forced = override if override.startswith("~") else f"++{override.lstrip('+')}"
            apply_override(parse(forced), config)
        return cast(WrittenParams, OmegaConf.to_object(config))
    except (HydraException, OmegaConfBaseException) as error:
        raise DigitlabError(" ".join(str(error).splitlines()[:1])) from error


def _require_entry(config: DictConfig, key: str) -> None:
    """Raise an error if a key such as models.NAME.epochs has a NAME that the params lack.

    Otherwise a misspelt name would create a new model, task or dataset.
    """
    section, *names = key.split(".")
    entries = config.get(section)
    if len(names) > 1 and OmegaConf.is_dict(entries) and names[0] not in entries:
        raise DigitlabError(
            f"{paths.PARAMS} has no {section}.{names[0]}. {suggest(names[0], entries)}"
        )


def format_value(value: Any) -> str:
    """Write a value as an override needs it, which is JSON without quotes around the keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{format_value(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def overrides_between(old: WrittenParams, new: WrittenParams, prefix: str = "") -> Iterator[str]:
    """Yield the overrides that turn the params `old` into `new`.

    `prefix` is put before each key. The recursion uses it for the path to a nested dict.
    """
    yield from (f"~{prefix}{key}" for key in old if key not in new)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from overrides_between(old[key], value, f"{prefix}{key}.")
        elif key not in old or repr(old[key]) != repr(value):  # repr tells 1 from 1.0
            yield f"{prefix}{key}={format_value(value)}"


def affected_models(params: Params, keys: Iterable[str]) -> list[str]:
    """Return the models whose results may change when the params with these dotted keys change."""
    changed_entries = {".".join(key.split(".")[:2]) for key in keys}  # such as "tasks.ex3"

    def entries_read_by(model: str) -> set[str]:
        task = params.task_of(model)
        datasets = [f"datasets.{name}" for name in task.datasets]
        top_level = "seed", "models", "tasks", "datasets"
        return {*top_level, f"models.{model}", f"tasks.{task.name}", *datasets}

    return [model for model in params.models if changed_entries & entries_read_by(model)]


def tasks_of(params: Params, models: Iterable[str]) -> list[str]:
    """Return the names of these models' tasks, each once."""
    return list(dict.fromkeys(params.models[name].task for name in models))
