"""Checks all of params.yaml, as far as that can be done without reading the data.

The stage `validate` does so before any other stage runs, and a sweep does so for each point.
"""

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.machine import require_memory, usable_cores
from digitlab.core.settings import build
from digitlab.project.custom_code import require_tracked_code
from digitlab.project.pipeline.params import (
    DatasetEntry,
    ModelEntry,
    Params,
    TaskEntry,
    WrittenParams,
)
from digitlab.project.places import stage_that_writes
from digitlab.readers.hints import Hints
from digitlab.training.folds import model_for


def validate_params(written: WrittenParams) -> Params:
    """Return the params as typed objects, or raise an error that starts with the bad key."""
    usable_cores()  # refuses a bad DIGITLAB_WORKERS
    params = Params.checked(written)
    for dataset in params.datasets.values():
        with under_key(f"datasets.{dataset.name}."):
            _check_dataset(dataset)
    for task in params.tasks.values():
        _ = task.subset, task.split  # reading these properties checks them
    for model in params.models.values():
        with under_key(f"models.{model.name}."):
            _check_model(model, params.tasks[model.task])
    return params


def _check_dataset(dataset: DatasetEntry) -> None:
    """Check a dataset's format options, and that its path exists or will be written by a stage."""
    build(Hints, dataset.hints)
    if not dataset.path.exists() and not stage_that_writes(dataset.path):
        raise DigitlabError(
            f"path: {dataset.path.as_posix()} does not exist. A queued or temporary experiment "
            "sees only what git or DVC tracks: `dvc add` the data, or give an absolute path."
        )


def _check_model(entry: ModelEntry, task: TaskEntry) -> None:
    """Check a model's settings by building it unfitted, and check that it fits into memory."""
    if "binarize" in entry.written and task.subset.binarize:
        raise DigitlabError(
            "binarize: the task's pixels are binarized already. Set its subset.threshold instead."
        )
    # With "all", the number of classes is not known until the data is read.
    classes = None if task.subset.digits == "all" else len(task.subset.digits)
    with require_tracked_code(entry):
        seed = entry.written.get("seed", 0)
        model = model_for(entry.written, seed, threshold=None, classes=classes)
    # Without the data, only a lower bound on the memory is known. `train` checks again later.
    with under_key("hidden: "):
        require_memory(model.least_memory(), "Use a smaller model.")
