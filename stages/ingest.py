"""The stage `ingest`. Read one dataset, in any format, and save it as arrays for later stages."""

import os
from pathlib import Path

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.files import new_folder
from digitlab.core.settings import build
from digitlab.project.dvc_internals import unignored_files
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.readers import Hints, files_under, read_source
from digitlab.readers.finding import ARCHIVE, files_at, label_file_of


def ingest(params: Params, name: str) -> None:
    """Read the dataset `name` of params.yaml, and save it in data/datasets/<name>."""
    entry = params.datasets[name]
    with under_key(f"datasets.{name}: "):
        _require_watched_by_dvc(entry.path)
        hints = build(Hints, entry.hints)
        ignored = _ignored_by_dvc(entry.path)
        dataset = read_source(
            entry.path / entry.file, hints, labelled=True, leave_out=ignored
        ).dataset
    with new_folder(paths.DATASETS / name) as folder:
        dataset.save(folder)
    count, height, width = dataset.images.shape
    print(f"{name}: {count:,} images of {height}x{width}")
    for note in dataset.notes:
        print(f"{name}: {note}")


def _ignored_by_dvc(path: Path) -> set[Path]:
    """Return the files in the folder `path` that .dvcignore excludes.

    The dataset is read without these files, because DVC would not notice if they changed.
    """
    if not path.is_dir():
        return set()
    hashed = set(unignored_files(Path(), path))
    return {file for file in files_under(path) if Path(os.path.abspath(file)) not in hashed}  # noqa: PTH100


def _require_watched_by_dvc(path: Path) -> None:
    """Raise an error if the dataset at `path` includes files whose changes DVC would not notice.

    DVC hashes only `path` itself. That misses two things which the reader would use: a file of
    labels that lies beside a file of images, and a subfolder that is a link to somewhere else.
    """
    if path.is_file() and not ARCHIVE.fullmatch(path.name):
        [file], siblings = files_at(path)
        if labels := label_file_of(file, siblings):
            raise DigitlabError(
                f"DVC watches only `path`, and would not notice new labels in {labels.path}. "
                f"Write `path: {path.parent.as_posix()}` and `file: {path.name}`."
            )
    for folder, subfolders, _ in os.walk(path):
        for link in (Path(folder, name) for name in subfolders if not name.startswith(".")):
            if link.is_symlink() and not link.resolve().is_relative_to(path.resolve()):
                raise DigitlabError(
                    f"DVC does not follow the link {link}, and would not notice changes behind it. "
                    "Put the folder itself there, or links to its files."
                )


if __name__ == "__main__":
    run_stage(ingest)
