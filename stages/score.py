"""Score the held-out predictions of one task's models, and compare the models."""

from digitlab.core.files import read_json, write_json
from digitlab.data.extras import TEST, open_extras, plain_name, used
from digitlab.data.outcome import Outcome
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.evaluation import tables
from digitlab.evaluation.results import evaluate_extra, evaluate_task, rounded
from digitlab.project import outputs
from digitlab.project.leftovers import name_strays
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def score(params: Params, task: str) -> None:
    name_strays(params, paths.TASKS / task, paths.MODELS / task)
    subset, split = Subset.open(paths.subset_folder(task)), Split.open(paths.split_folder(task))
    origins = read_json(paths.validated_task(task))  # what each model was made from
    folders = [paths.model_folder(task, name) for name in origins]
    outcomes = [Outcome.open(folder) for folder in folders]
    results, lock = rounded(evaluate_task(subset, split, outcomes)), Lock.read()
    roc = tables.roc_points(subset, outcomes)
    training = [point for outcome in outcomes for point in tables.training_points(outcome)]
    if extras := open_extras(paths.split_folder(task)):
        results["extras"] = [each.note for each in extras]
        results["dataset_hashes"] = read_json(paths.split_folder(task) / paths.DATASET_HASHES)
    for extra in used(extras, TEST):
        outcomes = [Outcome.open(folder / extra.folder) for folder in folders]
        results.setdefault(TEST, {})[extra.name] = rounded(evaluate_extra(extra, outcomes))
        roc += tables.roc_points(extra.subset, outcomes)
    for names, _, model in tables.each_model(tables.with_other_tests({task: results})):
        # By these, `digitlab compare` tells a score that a partial run has left stale.
        name = plain_name(names["model"])
        model.update(origins[name])
        model["lock_hash"] = lock.hash_of(f"train@{name}", paths.model_folder(task, name))
    write_json(outputs.results_file(task), results)
    write_json(outputs.points_file(task), rounded({"roc": roc, "training": training}))


if __name__ == "__main__":
    run_stage(score, check_params=False)
