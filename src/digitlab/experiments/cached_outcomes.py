"""A revision's held-out predictions and their images, read where they lie in DVC's cache."""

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
    name, _, other = model.partition("@")
    if name in revision.stale:
        raise DigitlabError(
            f"{revision.name} has stale or missing results for {model}. Run `dvc repro` there."
        )
    if model not in revision.results:
        remedy = suggest(model, [*revision.results, *revision.stale])
        raise DigitlabError(f"{revision.name} has no model {model}. {remedy}")
    entry, part = revision.params.models[name], f"{TEST}/{other}" if other else "."
    outcome = Outcome.open(_cached(revision, entry.folder, part))
    images = paths.split_folder(entry.task) if other else paths.subset_folder(entry.task)
    subset = Subset.open(_cached(revision, images, part))
    return outcome, subset


class _CachedFolder:
    """A folder in DVC's cache, where each file lies under its hash. `folder / name` finds it."""

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files

    def __truediv__(self, name: str) -> Path:
        return self._files.get(name, Path(os.devnull, name))


def _cached(revision: Revision, folder: Path, part: str) -> Path:
    """`folder / part` as it is in this revision. Nothing is copied."""
    store = _cache_of(Path.cwd())

    def path_of(md5: str) -> Path:
        if not (path := store.path_of(md5)).exists():
            raise DigitlabError(
                f"DVC's cache lacks {folder.as_posix()} of {revision.name}. "
                "Get it with `dvc pull` or `dvc exp pull`, or run `dvc repro` there."
            )
        return path

    listing = read_json(path_of(revision.lineage.hash_of(folder)))
    hashes = {Path(each["relpath"]): each["md5"] for each in listing}
    files = {file.name: path_of(md5) for file, md5 in hashes.items() if file.parent == Path(part)}
    return cast(Path, _CachedFolder(files))


@cache
def _cache_of(project: Path) -> DvcCache:
    with chdir(project), open_dvc() as dvc:
        return dvc.cache
