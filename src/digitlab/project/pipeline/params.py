"""Reading params.yaml."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline.paths import PARAMS


def parse_yaml(text: str | bytes, name: object) -> Any:
    """YAML 1.2, as DVC reads it: 1e-05 is a number, 010 is ten and `no` is text."""
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        raise DigitlabError(f"{name} is not valid YAML: {error}") from error


def read_params() -> Any:
    if not PARAMS.is_file():
        raise DigitlabError(
            f"there is no {PARAMS} here. Go to a project's folder, or make one: digitlab init DIR"
        )
    return parse_yaml(PARAMS.read_bytes(), PARAMS)


def models_of(params: Any, task: str) -> list[str]:
    return [name for name, model in params["models"].items() if model["task"] == task]


def params_of(params: Any, model: str) -> dict[str, Any]:
    """The part of the params that a model's scores depend on."""
    task = params["models"][model]["task"]
    dataset = params["tasks"][task]["dataset"]
    return {
        "seed": params["seed"],
        "datasets": {dataset: params["datasets"][dataset]},
        "tasks": {task: params["tasks"][task]},
        "models": {model: params["models"][model]},
    }
