"""Score the held-out predictions of one task's models, and compare the models."""

from typing import Any

from digitlab.core.files import write_json
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation import tables
from digitlab.evaluation.results import evaluate_task, rounded
from digitlab.project import outputs
from digitlab.project.leftovers import name_strays
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import models_of, params_of, read_lock
from digitlab.project.pipeline.stage import run_stage
from digitlab.training.outcome import Outcome


def score(params: Any, task: str) -> None:
    name_strays(params, paths.TASKS / task, paths.MODELS / task)
    subset, split = Subset.open(paths.subset_folder(task)), Split.open(paths.split_folder(task))
    outcomes = [Outcome.open(paths.model_folder(params, name)) for name in models_of(params, task)]
    results, lock = rounded(evaluate_task(subset, split, outcomes)), read_lock()
    roc, training = [], []
    for outcome in outcomes:
        # By these two, `digitlab compare` tells a score that a partial run has left stale.
        [trained] = lock.get(f"train@{outcome.name}", {}).get("outs", [{}])
        source = {"params": params_of(params, outcome.name), "lock_hash": trained.get("md5")}
        results["models"][outcome.name] |= source
        roc += tables.roc_points(outcome, subset.targets[outcome.row], subset.positive)
        training += tables.training_points(outcome)
    write_json(outputs.results_file(task), results)
    write_json(outputs.points_file(task), rounded({"roc": roc, "training": training}))


if __name__ == "__main__":
    run_stage(score)
