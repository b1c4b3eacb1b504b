"""Where a project keeps things. Only stages and commands use this: the library takes paths."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from digitlab.core.errors import DigitlabError

PARAMS = Path("params.yaml")
LOCK = Path("dvc.lock")
VALIDATED = Path("data/validated")
MNIST = Path("data/raw/mnist")
EX3 = Path("data/generated/ex3")
DATASETS = Path("data/datasets")
TASKS = Path("data/tasks")
MODELS = Path("data/models")
SUMMARY = Path("metrics/summary.json")
RESULTS = Path("metrics/tasks")
TABLES = Path("metrics/tables")
CURVES = Path("metrics/curves")
FIGURES = Path("plots/tasks")
REPORT = Path("plots/report.html")
MARKDOWN_REPORT = Path("plots/summary.md")
STUDIES = Path("plots/studies")
OVERVIEW = Path("plots/overview.png")


def subset_folder(task: str) -> Path:
    return TASKS / task / "subset"


def split_folder(task: str) -> Path:
    return TASKS / task / "split"


def results_file(task: str) -> Path:
    return RESULTS / f"{task}.json"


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


def lock_hash(path: Path) -> str:
    """The hash by which dvc.lock knows a file or a folder."""
    if path.is_file():
        return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    listing = json.dumps([{"md5": lock_hash(path / name), "relpath": name} for name in names])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + ".dir"
