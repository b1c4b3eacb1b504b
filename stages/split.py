"""Divide a task's rows into the folds that all its models share."""

from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder, read_json
from digitlab.core.settings import build
from digitlab.data import splits
from digitlab.data.copies import describe_copies
from digitlab.data.subset import Subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage


def split(_params: Any, name: str) -> None:
    keys, seed = read_json(paths.VALIDATED / "split" / name)["given"]
    subset = Subset.open(paths.subset_folder(name))
    with under_key(f"tasks.{name}.split."):
        settings = build(splits.SplitSettings, keys)
        folds = splits.split(subset.data, settings, seed, subset.threshold)
    with new_folder(paths.split_folder(name)) as folder:
        folds.save(folder)
    print(f"{name}: {folds.description}, scored on {folds.scored_on} rows")
    if folds.copies:
        print(f"{name}: {describe_copies(folds.copies, folds.copies_across)}")


if __name__ == "__main__":
    run_stage(split)
