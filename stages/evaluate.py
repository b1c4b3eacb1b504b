"""Score every model's held-out predictions, and compare the models of each task."""

import shutil
from typing import Any

from digitlab.core.files import new_folder, write_json
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation import tables
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, params_of
from digitlab.project.pipeline.stage import run_stage
from digitlab.training.outcome import Outcome, was_trained_here


def evaluate(params: Any) -> None:
    prune(params)
    tasks, roc, training = {}, [], []
    for task in params["tasks"]:
        subset, split = (
            Subset.open(paths.subset_folder(task)),
            Split.open(paths.split_folder(task)),
        )
        folders = [paths.MODELS / task / name for name in models_of(params, task)]
        outcomes = [Outcome.open(folder) for folder in folders]
        tasks[task] = rounded(evaluate_task(subset, split, outcomes))
        for outcome, folder in zip(outcomes, folders, strict=True):
            # By these two, `digitlab compare` tells a score that a partial run has left stale.
            source = {"params": params_of(params, outcome.name)}
            tasks[task]["models"][outcome.name] |= source | {"lock_hash": outputs.lock_hash(folder)}
            roc += tables.roc_points(outcome, subset.targets[outcome.row], subset.positive)
            training += tables.training_points(outcome)

    with new_folder(outputs.RESULTS) as folder:
        for task, results in tasks.items():
            write_json(folder / outputs.results_file(task).name, results)
    tables.write_tables(tasks, outputs.TABLES)
    tables.write_curves(tasks, roc, training, outputs.CURVES)
    write_json(outputs.SUMMARY, tables.summary(tasks, params["headline"]))


def prune(params: Any) -> None:
    """Remove what was made for entries that have left the params, before DVC hashes its parents."""
    wanted = {paths.MODELS / model["task"] / name for name, model in params["models"].items()}
    for folder in set(paths.MODELS.glob("*/*")) - wanted:
        if was_trained_here(folder):
            shutil.rmtree(folder)
    for part, parent in (("datasets", paths.DATASETS), ("tasks", paths.TASKS)):
        for folder in list(parent.glob("*/")):
            if folder.name not in params[part] and any(folder.rglob("source.json")):
                shutil.rmtree(folder)
    for folder in list(paths.MODELS.glob("*/")):
        if not any(folder.iterdir()):
            folder.rmdir()
    for task in params["tasks"]:
        (paths.MODELS / task).mkdir(parents=True, exist_ok=True)  # even if it has no model yet


if __name__ == "__main__":
    run_stage(evaluate)
