"""The stage `split`: divide a task's rows into the folds that all its models share.

A task's `also_train` and `also_test` name extra datasets to train on and to be scored on. This
stage also chooses which of their rows the task takes.
"""

from pathlib import Path

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder, write_json
from digitlab.data import splits
from digitlab.data.copies import describe_copies
from digitlab.data.dataset import Dataset
from digitlab.data.extras import save_extras
from digitlab.data.subset import Subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.lock import Lock
from digitlab.project.pipeline.params import Params, TaskEntry
from digitlab.project.pipeline.stage import run_stage


def split(params: Params, name: str) -> None:
    """Write the folds and the extra rows of the task `name` to data/tasks/<name>/split."""
    task = params.tasks[name]
    settings = task.split
    subset = Subset.open(paths.subset_folder(name))
    with under_key(f"tasks.{name}.split."):
        folds = splits.split(subset.data, settings, task.seed, subset.threshold)
    with new_folder(paths.split_folder(name)) as folder:
        folds.save(folder)
        notes = _add_extras(task, subset, folds, folder) if task.extra_datasets else []
    print(f"{name}: {folds.description}, scored on {folds.scored_on} rows")
    if folds.copies:  # some images occur more than once
        print(f"{name}: {describe_copies(folds.copies, folds.copies_across)}")
    for note in notes:
        print(f"{name}: {note}")


def _add_extras(task: TaskEntry, subset: Subset, folds: splits.Split, folder: Path) -> list[str]:
    """Save the rows that the task takes from other datasets, and return a note on each dataset."""
    # This imports SciPy, which is slow. Most tasks have no extra datasets and can do without it.
    from digitlab.mixing.extra_rows import choose_extras

    train = {name: Dataset.open(paths.DATASETS / name) for name in task.also_train}
    test = {name: Dataset.open(paths.DATASETS / name) for name in task.also_test}
    with under_key(f"tasks.{task.name}."):
        extras = choose_extras(subset, folds, train, test)
    save_extras(extras, folder)

    # These hashes are stored with the scores, so that a later change to a dataset can be detected.
    lock = Lock.read()
    hashes = {
        name: lock.hash_of(f"ingest@{name}", paths.DATASETS / name) for name in task.extra_datasets
    }
    write_json(folder / paths.DATASET_HASHES, hashes)
    return [extra.note for extra in extras]


if __name__ == "__main__":
    run_stage(split)
