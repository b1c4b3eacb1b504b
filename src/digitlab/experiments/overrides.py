"""Overrides as `dvc exp run -S` takes them, applied to params and to the text of params.yaml."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy, deepcopy
from functools import cache
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.comments import Comment, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter

from digitlab.core.errors import DigitlabError, suggest
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import datasets_of, parse_yaml

_parser = cache(OverridesParser.create)


@cache
def parsed(override: str) -> Override:
    try:
        return _parser().parse_overrides([override])[0]
    except HydraException as error:
        raise DigitlabError(
            f"cannot read {override}. Write KEY=V1,V2, in quotes if it has brackets: "
            "'models.mnist38_mlp.hidden=[50],[100]'. Text with other signs needs quotes of its "
            """own: "datasets.mine.path='/data/día 1'"."""
        ) from error


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def with_overrides(params: Any, overrides: Iterable[str]) -> Any:
    """The params as DVC would set them, but that a new key needs no + in front."""
    config = OmegaConf.create(params)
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
            ConfigLoaderImpl._apply_overrides_to_config([parsed(forced)], config)
        return OmegaConf.to_object(config)
    except (HydraException, OmegaConfBaseException) as error:
        raise DigitlabError(" ".join(str(error).splitlines()[:1])) from error


def inline(value: Any) -> str:
    """As `-S` wants it: like JSON, but with bare keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def overrides_between(
    old: Mapping[str, Any], new: Mapping[str, Any], at: str = ""
) -> Iterator[str]:
    yield from (f"~{at}{key}" for key in old if key not in new)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from overrides_between(old[key], value, f"{at}{key}.")
        elif key not in old or repr(old[key]) != repr(value):
            yield f"{at}{key}={inline(value)}"


def models_reached(params: Any, keys: Iterable[str]) -> list[str]:
    """The models whose results these dotted keys can change."""
    starts = {".".join(key.split(".")[:2]) for key in keys}

    def sections(name: str) -> set[str]:
        task = params["models"][name]["task"]
        datasets = (f"datasets.{each}" for each in datasets_of(params, task))
        return {"seed", "models", "tasks", "datasets", f"models.{name}", f"tasks.{task}", *datasets}

    return [name for name in params["models"] if starts & sections(name)]


def tasks_of(params: Any, models: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(params["models"][name]["task"] for name in models))


class _Representer(RoundTripRepresenter):
    """ruamel.yaml would drop each `null`."""


_Representer.add_representer(
    type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
)


@cache
def _document(text: bytes) -> tuple[YAML, Any, Any]:
    yaml = YAML()
    yaml.Representer, yaml.preserve_quotes, yaml.width = _Representer, True, 4096
    return yaml, yaml.load(text), parse_yaml(text, paths.PARAMS)


def rewritten(text: bytes, params: Any) -> bytes:
    """The text of params.yaml with these params. All else, such as comments, stays."""
    (yaml, document, old), result = _document(text), io.BytesIO()
    yaml.dump(_updated(document, old, params), result)
    if parse_yaml(result.getvalue(), paths.PARAMS) != params:
        raise DigitlabError(
            f"{paths.PARAMS} shares this key through an anchor. Write that entry out in full."
        )
    return result.getvalue()


def _updated(node: Any, old: Any, new: Any) -> Any:
    if isinstance(new, list):
        (node := CommentedSeq(_updated(None, None, item) for item in new)).fa.set_flow_style()
        return node
    if not isinstance(new, dict):
        return new
    if not isinstance(old, dict):
        return {key: _updated(None, None, value) for key, value in new.items()}
    node = copy(node)  # the next point starts from the same document, and aliases must not change
    setattr(node, Anchor.attrib, Anchor())
    setattr(node, Comment.attrib, deepcopy(node.ca) if old.keys() - new.keys() else node.ca)
    for key in old.keys() - new.keys():
        del node[key]
    for key, value in new.items():
        if key not in old or repr(old[key]) != repr(value):
            node[key] = _updated(node.get(key), old.get(key), value)
    if list(node) != list(new) and not node.merge:  # the order of models is that of the tables
        for key in new:
            node.move_to_end(key)
    return node
