"""Overrides as `dvc exp run -S` takes them: parsing them, and applying them to params."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from digitlab.core.errors import DigitlabError, suggest
from digitlab.project.dvc_internals import apply_override, parse_override
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params, Written

if TYPE_CHECKING:
    from digitlab.project.dvc_internals import Override


@cache
def parsed(override: str) -> "Override":
    try:
        return parse_override(override)
    except HydraException as error:
        raise DigitlabError(
            f"cannot read {override}. Write KEY=V1,V2, in quotes if it has brackets: "
            "'models.mnist38_mlp.hidden=[50],[100]'. Text with other signs needs quotes of its "
            """own: "datasets.mine.path='/data/día 1'"."""
        ) from error


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def with_overrides(params: Written, overrides: Iterable[str]) -> Written:
    """The params as DVC would set them, but that a new key needs no + in front."""
    config = OmegaConf.create(dict(params))
    try:
        for override in overrides:
            section, *names = key_of(override).split(".")
            entries = config.get(section)
            if (
                len(names) > 1
                and OmegaConf.is_dict(entries)
                and override[0] != "+"
                and names[0] not in entries
            ):
                raise DigitlabError(
                    f"{paths.PARAMS} has no {section}.{names[0]}. {suggest(names[0], entries)}"
                )
            forced = override if override[0] == "~" else f"++{override.lstrip('+')}"
            apply_override(parsed(forced), config)
        return cast(Written, OmegaConf.to_object(config))
    except (HydraException, OmegaConfBaseException) as error:
        raise DigitlabError(" ".join(str(error).splitlines()[:1])) from error


def inline(value: Any) -> str:
    """As `-S` wants it: like JSON, but with bare keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def overrides_between(old: Written, new: Written, at: str = "") -> Iterator[str]:
    yield from (f"~{at}{key}" for key in old if key not in new)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from overrides_between(old[key], value, f"{at}{key}.")
        elif key not in old or repr(old[key]) != repr(value):
            yield f"{at}{key}={inline(value)}"


def models_reached(params: Params, keys: Iterable[str]) -> list[str]:
    """The models whose results these dotted keys can change."""
    starts = {".".join(key.split(".")[:2]) for key in keys}

    def sections(name: str) -> set[str]:
        task = params.task_of(name)
        own = f"models.{name}", f"tasks.{task.name}", *(f"datasets.{n}" for n in task.datasets)
        return {"seed", "models", "tasks", "datasets", *own}

    return [name for name in params.models if starts & sections(name)]


def tasks_of(params: Params, models: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(params.models[name].task for name in models))
