"""Divide a task's rows into the folds that all its models share."""

from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder
from digitlab.core.settings import build
from digitlab.data import splits
from digitlab.data.dataset import Dataset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage


def split(params: Any, name: str) -> None:
    with under_key(f"tasks.{name}.split."):
        settings = build(splits.SplitSettings, params["tasks"][name]["split"])
        folds = splits.split(Dataset.open(paths.subset_folder(name)), settings, params["seed"])
    with new_folder(paths.split_folder(name)) as folder:
        folds.save(folder)
    print(f"{name}: {folds.description}, scored on {folds.scored_on} rows")


if __name__ == "__main__":
    run_stage(split)
