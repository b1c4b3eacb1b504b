"""Read one dataset, in whatever form it has, into the form that later stages map."""

from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.files import new_folder
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.readers import label_file_of, load_dataset


def ingest(params: Any, name: str) -> None:
    hints = dict(params["datasets"][name])
    tracked = Path(hints.pop("path"))
    source = tracked / hints.pop("file", "")
    with under_key(f"datasets.{name}: "):
        if tracked.is_file() and (labels := label_file_of(tracked)):
            raise DigitlabError(
                f"DVC watches only `path`, and would not notice new labels in {labels}. "
                f"Write `path: {tracked.parent.as_posix()}` and `file: {tracked.name}`."
            )
        dataset = load_dataset(source, **hints)
    with new_folder(paths.DATASETS / name) as folder:
        dataset.save(folder)
    count, height, width = dataset.images.shape
    print(f"{name}: {count:,} images of {height}x{width}")
    for note in dataset.notes:
        print(f"{name}: {note}")


if __name__ == "__main__":
    run_stage(ingest)
