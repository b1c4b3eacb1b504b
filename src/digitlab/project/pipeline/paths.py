"""Where a project keeps its params and data. The library itself takes paths."""

from pathlib import Path
from typing import Any

PARAMS = Path("params.yaml")
LOCK = Path("dvc.lock")
VALIDATED = Path("data/validated")
MNIST = Path("data/raw/mnist")
EX3 = Path("data/generated/ex3")
DATASETS = Path("data/datasets")
GATHERED = Path("data/gathered")
HASHES = "hashes.json"  # of a task's other datasets, as dvc.lock had them when they were read
TASKS = Path("data/tasks")
MODELS = Path("data/models")


def subset_folder(task: str) -> Path:
    return TASKS / task / "subset"


def model_folder(params: Any, model: str) -> Path:
    return MODELS / str(params["models"][model]["task"]) / model


def split_folder(task: str) -> Path:
    return TASKS / task / "split"


def uses_ex3(params: Any) -> bool:
    return any(Path(each["path"]) == EX3 for each in params["datasets"].values())
