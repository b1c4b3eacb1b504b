"""Read one dataset, in whatever form it has, into the form that later stages map."""

from typing import Any

from digitlab.core.errors import under_key
from digitlab.core.files import new_folder
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.readers import load_dataset


def ingest(params: Any, name: str) -> None:
    with under_key(f"datasets.{name}: "):
        dataset = load_dataset(**params["datasets"][name])
    with new_folder(paths.DATASETS / name) as folder:
        dataset.save(folder)
    count, height, width = dataset.images.shape
    print(f"{name}: {count:,} images of {height}x{width}")


if __name__ == "__main__":
    run_stage(ingest)
