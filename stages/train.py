"""Fit one model on every fold of its task."""

from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder
from digitlab.data.extras import open_extras
from digitlab.data.splits import Split
from digitlab.data.subset import Subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.training import folds


def train(params: Any, name: str) -> None:
    settings = params["models"][name]
    task = settings["task"]
    subset, split = Subset.open(paths.subset_folder(task)), Split.open(paths.split_folder(task))
    extras = open_extras(paths.split_folder(task))
    with under_key(f"models.{name}: "), new_folder(paths.model_folder(params, name)) as folder:
        outcome = folds.train(name, settings, params["seed"], subset, split, folder, extras)
    for warning in outcome.warnings:
        print(f"warning: {name}: {warning}")


if __name__ == "__main__":
    run_stage(train)
