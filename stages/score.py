"""The stage `score`: score the held-out predictions of a task's models, and compare the models."""

from digitlab.core.files import read_json, write_json
from digitlab.data.extras import TEST, open_extras, plain_name, used
from digitlab.data.outcome import Outcome
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation import tables
from digitlab.evaluation.results import evaluate_extra, evaluate_task, rounded
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.leftovers import warn_of_stray_files
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def score(params: Params, task: str) -> None:
    """Write the task's scores to metrics/tasks, and the points of its curves to data/points."""
    warn_of_stray_files(params, paths.TASKS / task, paths.MODELS / task)
    subset = Subset.open(paths.subset_folder(task))
    split = Split.open(paths.split_folder(task))
    model_records = read_json(paths.validated_task(task))  # each model's params, by model name
    model_folders = [paths.model_folder(task, name) for name in model_records]
    outcomes = [Outcome.open(folder) for folder in model_folders]

    results = rounded(evaluate_task(subset, split, outcomes))
    roc = tables.roc_points(subset, outcomes)
    training = [point for outcome in outcomes for point in tables.training_points(outcome)]

    # The extras are the task's other datasets. Those in also_test get scores of their own.
    extras = open_extras(paths.split_folder(task))
    if extras:
        results["extras"] = [extra.note for extra in extras]
        results["dataset_hashes"] = read_json(paths.split_folder(task) / paths.DATASET_HASHES)
    for extra in used(extras, TEST):
        outcomes = [Outcome.open(folder / extra.folder) for folder in model_folders]
        results.setdefault(TEST, {})[extra.name] = rounded(evaluate_extra(extra, outcomes))
        roc += tables.roc_points(extra.subset, outcomes)

    _add_provenance(task, results, model_records)
    write_json(outputs.results_file(task), results)
    write_json(outputs.points_file(task), rounded({"roc": roc, "training": training}))


def _add_provenance(task: str, results: Record, model_records: Record) -> None:
    """Store with each model's scores what they were made from: its params and its files' hash.

    `results` is changed in place, and `model_records` has the params by model name. If only some
    stages are run later, the scores can become out of date. `digitlab compare` detects that by
    comparing these fields with params.yaml and dvc.lock.
    """
    lock = Lock.read()
    for names, _, model_results in tables.each_model(tables.with_other_tests({task: results})):
        model = plain_name(names["model"])
        model_results.update(model_records[model])
        model_results["lock_hash"] = lock.hash_of(f"train@{model}", paths.model_folder(task, model))


if __name__ == "__main__":
    run_stage(score, check_params=False)
