"""The stage `subset`: select the images of a task's classes from its dataset."""

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder
from digitlab.data.dataset import Dataset
from digitlab.data.subset import write_subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def subset(params: Params, name: str) -> None:
    """Write the images and labels of the task `name` to data/tasks/<name>/subset."""
    task = params.tasks[name]
    settings = task.subset
    dataset = Dataset.open(paths.DATASETS / task.dataset)
    with under_key(f"tasks.{name}.subset."), new_folder(paths.subset_folder(name)) as folder:
        row_count = write_subset(dataset, settings, task.seed, folder)
    print(f"{name}: {row_count:,} rows")


if __name__ == "__main__":
    run_stage(subset)
