"""Take a task's classes out of its dataset."""

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder
from digitlab.data.dataset import Dataset
from digitlab.data.subset import write_subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def subset(params: Params, name: str) -> None:
    task = params.tasks[name]
    settings, dataset = task.subset, Dataset.open(paths.DATASETS / task.dataset)
    with under_key(f"tasks.{name}.subset."), new_folder(paths.subset_folder(name)) as folder:
        rows = write_subset(dataset, settings, task.seed, folder)
    print(f"{name}: {rows:,} rows")


if __name__ == "__main__":
    run_stage(subset)
