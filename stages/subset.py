"""Take a task's classes out of its dataset."""

from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder, read_json
from digitlab.core.settings import build
from digitlab.data.dataset import Dataset
from digitlab.data.subset import SubsetSettings, write_subset
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage


def subset(params: Any, name: str) -> None:
    keys, seed = read_json(paths.VALIDATED / "subset" / name)["given"]
    dataset = Dataset.open(paths.DATASETS / params["tasks"][name]["dataset"])
    with under_key(f"tasks.{name}.subset."), new_folder(paths.subset_folder(name)) as folder:
        rows = write_subset(dataset, build(SubsetSettings, keys), seed, folder)
    print(f"{name}: {rows:,} rows")


if __name__ == "__main__":
    run_stage(subset)
