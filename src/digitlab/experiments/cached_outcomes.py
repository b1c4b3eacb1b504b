"""Opens a revision's held-out predictions and images straight from DVC's cache.

A *revision* is a DVC experiment, a git commit or the workspace. Git holds only its scores. But
`digitlab diff`, `digitlab.predictions` and some significance tests need the prediction for each
image, which only DVC's cache has.
"""

import os
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import cast

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import read_json
from digitlab.data.extras import TEST
from digitlab.data.outcome import Outcome
from digitlab.data.subset import Subset
from digitlab.experiments.revisions import Revision
from digitlab.project.dvc_internals import DvcCache, open_dvc
from digitlab.project.pipeline import paths


def cached_outcome(revision: Revision, model: str) -> tuple[Outcome, Subset]:
    """Return a model's held-out predictions in a revision, and the images that they are for.

    `model` may be model@dataset, for its predictions on a dataset of also_test.
    """
    name, _, extra_dataset = model.partition("@")
    if name in revision.stale:
        raise DigitlabError(
            f"{revision.name} has stale or missing results for {model}. Run `dvc repro` there."
        )
    if model not in revision.results:
        remedy = suggest(model, [*revision.results, *revision.stale])
        raise DigitlabError(f"{revision.name} has no model {model}. {remedy}")
    entry = revision.params.models[name]
    if extra_dataset:
        images_output, subfolder = paths.split_folder(entry.task), f"{TEST}/{extra_dataset}"
    else:
        images_output, subfolder = paths.subset_folder(entry.task), "."
    outcome = Outcome.open(_cached_folder(revision, entry.folder, subfolder))
    subset = Subset.open(_cached_folder(revision, images_output, subfolder))
    return outcome, subset


class _CachedFolder:
    """Stands in for a folder's `Path`: `folder / name` gives that file's path in DVC's cache.

    A name that the folder lacks gives a path that does not exist.
    """

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files

    def __truediv__(self, name: str) -> Path:
        return self._files.get(name, Path(os.devnull, name))


def _cached_folder(revision: Revision, output: Path, subfolder: str) -> Path:
    """Return a stand-in for the folder `output / subfolder`, as that folder is in this revision.

    `output` is a stage's output folder. DVC's cache stores its files under their hashes, so the
    stand-in maps each file's name to its path in the cache. No file is copied.
    """
    dvc_cache = _dvc_cache_of(Path.cwd())

    def path_of(md5: str) -> Path:
        path = dvc_cache.path_of(md5)
        if not path.exists():
            raise DigitlabError(
                f"DVC's cache lacks {output.as_posix()} of {revision.name}. "
                "Get it with `dvc pull` or `dvc exp pull`, or run `dvc repro` there."
            )
        return path

    # Under a folder's own hash, DVC caches a JSON list of the names and hashes of its files.
    listing = read_json(path_of(revision.lineage.hash_of(output)))
    files = {}
    for row in listing:
        file = Path(row["relpath"])
        if file.parent == Path(subfolder):
            files[file.name] = path_of(row["md5"])
    return cast(Path, _CachedFolder(files))


@cache
def _dvc_cache_of(project: Path) -> DvcCache:
    with chdir(project), open_dvc() as dvc:
        return dvc.cache
