"""Divide a task's rows into the folds that all its models share, and choose its extra rows."""

import shutil
from pathlib import Path
from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder, read_json
from digitlab.core.settings import build
from digitlab.data import splits
from digitlab.data.copies import describe_copies
from digitlab.data.dataset import Dataset
from digitlab.data.extras import save_extras
from digitlab.data.subset import Subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage


def split(_params: Any, name: str) -> None:
    keys, seed, others = read_json(paths.VALIDATED / "split" / name)["given"]
    subset = Subset.open(paths.subset_folder(name))
    with under_key(f"tasks.{name}.split."):
        settings = build(splits.SplitSettings, keys)
        folds = splits.split(subset.data, settings, seed, subset.threshold)
    with new_folder(paths.split_folder(name)) as folder:
        folds.save(folder)
        notes = _add_extras(name, others, subset, folds, folder) if any(others) else []
    print(f"{name}: {folds.description}, scored on {folds.scored_on} rows")
    if folds.copies:
        print(f"{name}: {describe_copies(folds.copies, folds.copies_across)}")
    for note in notes:
        print(f"{name}: {note}")


def _add_extras(
    name: str, others: list[list[str]], subset: Subset, folds: splits.Split, folder: Path
) -> list[str]:
    from digitlab.pictures.borrowing import borrow  # most tasks need not wait for SciPy

    gathered = paths.GATHERED / name
    train, test = ({each: Dataset.open(gathered / each) for each in names} for names in others)
    with under_key(f"tasks.{name}."):
        extras = borrow(subset, folds, train, test)
    save_extras(extras, folder)
    shutil.copyfile(gathered / paths.HASHES, folder / paths.HASHES)
    return [each.note for each in extras]


if __name__ == "__main__":
    run_stage(split)
