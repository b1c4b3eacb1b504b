"""Score every model's held-out predictions, and compare the models of each task."""

import shutil
from typing import Any

from digitlab.core import layout
from digitlab.core.files import new_folder, write_json
from digitlab.core.stage import run_stage
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation import tables
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.training.outcome import Outcome, was_trained_here


def evaluate(params: Any) -> None:
    prune(params)
    tasks, roc, training = {}, [], []
    for task in params["tasks"]:
        subset, split = (
            Subset.open(layout.subset_folder(task)),
            Split.open(layout.split_folder(task)),
        )
        folders = [layout.MODELS / task / name for name in layout.models_of(params, task)]
        outcomes = [Outcome.open(folder) for folder in folders]
        tasks[task] = rounded(evaluate_task(subset, split, outcomes))
        for outcome, folder in zip(outcomes, folders, strict=True):
            # By these two, `digitlab compare` tells a score that a partial run has left stale.
            source = {"params": layout.params_of(params, outcome.name)}
            tasks[task]["models"][outcome.name] |= source | {"lock_hash": layout.lock_hash(folder)}
            roc += tables.roc_points(outcome, subset.targets[outcome.row], subset.positive)
            training += tables.training_points(outcome)

    with new_folder(layout.RESULTS) as folder:
        for task, results in tasks.items():
            write_json(folder / layout.results_file(task).name, results)
    tables.write_tables(tasks, layout.TABLES)
    tables.write_curves(tasks, roc, training, layout.CURVES)
    write_json(layout.SUMMARY, tables.summary(tasks, params["headline"]))


def prune(params: Any) -> None:
    """Remove what was made for entries that have left the params, before DVC hashes its parents."""
    wanted = {layout.MODELS / model["task"] / name for name, model in params["models"].items()}
    for folder in set(layout.MODELS.glob("*/*")) - wanted:
        if was_trained_here(folder):
            shutil.rmtree(folder)
    for part, parent in (("datasets", layout.DATASETS), ("tasks", layout.TASKS)):
        for folder in list(parent.glob("*/")):
            if folder.name not in params[part] and any(folder.rglob("source.json")):
                shutil.rmtree(folder)
    for folder in list(layout.MODELS.glob("*/")):
        if not any(folder.iterdir()):
            folder.rmdir()
    for task in params["tasks"]:
        (layout.MODELS / task).mkdir(parents=True, exist_ok=True)  # even if it has no model yet


if __name__ == "__main__":
    run_stage(evaluate)
