"""Where a project keeps its params and data. The library itself takes paths."""

from pathlib import Path

PIPELINE = Path("dvc.yaml")
PARAMS = Path("params.yaml")
LOCK = Path("dvc.lock")
CUSTOM = Path("custom")
MNIST = Path("data/raw/mnist")
EX3 = Path("data/generated/ex3")
DATASETS = Path("data/datasets")
TASKS = Path("data/tasks")
VALIDATED = Path("data/validated")
MODELS = Path("data/models")


def subset_folder(task: str) -> Path:
    return TASKS / task / "subset"


def split_folder(task: str) -> Path:
    return TASKS / task / "split"


def model_folder(task: str, model: str) -> Path:
    return MODELS / task / model


def validated_model(model: str) -> Path:
    return VALIDATED / "models" / f"{model}.json"


def validated_task(task: str) -> Path:
    return VALIDATED / "tasks" / f"{task}.json"


DATASET_HASHES = "hashes.json"  # in a split's folder: which version of other datasets it read
