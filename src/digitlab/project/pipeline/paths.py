"""Where a project keeps its params and data. The library itself takes paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
LOCK = Path("dvc.lock")
VALIDATED = Path("data/validated")
MNIST = Path("data/raw/mnist")
EX3 = Path("data/generated/ex3")
DATASETS = Path("data/datasets")
TASKS = Path("data/tasks")
MODELS = Path("data/models")


def subset_folder(task: str) -> Path:
    return TASKS / task / "subset"


def split_folder(task: str) -> Path:
    return TASKS / task / "split"
