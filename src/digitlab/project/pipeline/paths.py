"""The paths of a project's params, data and models, relative to the project's folder.

They must match dvc.yaml. The paths of scores and figures are in `project/outputs.py`.
"""

from pathlib import Path

from digitlab.core.errors import DigitlabError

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
# A file in a split's folder, with the hash of each dataset in also_train and also_test.
DATASET_HASHES = "hashes.json"


def require_project() -> None:
    """Raise an error unless the working directory has a params.yaml."""
    if not PARAMS.is_file():
        raise DigitlabError(
            f"there is no {PARAMS} here. Go to a project's folder, or make one: digitlab init DIR"
        )


def subset_folder(task: str) -> Path:
    return TASKS / task / "subset"


def split_folder(task: str) -> Path:
    return TASKS / task / "split"


def model_folder(task: str, model: str) -> Path:
    return MODELS / task / model


def validated_model(model: str) -> Path:
    """Return the path of a small file that the stage `validate` writes for this model.

    The model's `train` stage depends on the file, whose content changes whenever the model's
    settings or its code in custom/ change.
    """
    return VALIDATED / "models" / f"{model}.json"


def validated_task(task: str) -> Path:
    """Return the file in which `validate` lists the params of each of the task's models."""
    return VALIDATED / "tasks" / f"{task}.json"
