"""Results and predictions as pandas DataFrames."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import read_json
from digitlab.data.extras import TEST
from digitlab.data.subset import Subset
from digitlab.evaluation.scores import Record
from digitlab.experiments.comparison import flattened
from digitlab.experiments.comparison_tables import stale_notes
from digitlab.experiments.revisions import WORKSPACE, Revision, read_revisions
from digitlab.project.dvc_internals import DvcCache, open_dvc
from digitlab.project.pipeline import paths
from digitlab.project.places import project_of
from digitlab.training.outcome import Outcome


def results(*revisions: str) -> Any:
    """A row for each model of each revision, with its scores and params. Stale ones are left out.

    A revision is an experiment, a commit or "workspace". The default is HEAD, its experiments and
    the workspace.
    """
    with chdir(_project()):
        found = read_revisions(list(revisions))
    for note in stale_notes(found):
        warnings.warn(note, stacklevel=2)
    rows = []
    for revision in found:
        for name, (task, model) in revision.results.items():
            row = {"experiment": revision.name, "model": name, "scored_on": task["scored_on"]}
            row |= model["scores"]
            row |= dict(zip(("accuracy_low", "accuracy_high"), model["interval"], strict=True))
            row["accuracy_spread"] = model.get("spreads", {}).get("accuracy", np.nan)
            params = {_column(key, row): _hashable(v) for key, v in _settings(model["params"])}
            rows.append(row | params | {"seeds": model.get("seeds", 1)})
    return pd.DataFrame(rows)


def _settings(params: Record) -> Iterator[tuple[str, Any]]:
    """The task's own dataset comes first. Only the others need their names."""
    own, *others = params["datasets"].items()
    yield from flattened(params | {"datasets": dict([own]), "other": dict(others)})


def _column(key: str, taken: dict[str, Any]) -> str:
    """A model's own params go by their bare names, so that one column serves all models."""
    part, name = match.groups() if (match := re.match(r"(\w+)s\.[^.]+\.(.+)", key)) else ("", key)
    bare = not part or (part == "model" and name not in ("seed", *taken))
    return name if bare else f"{part}.{name}"


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def predictions(model: str, rev: str | None = None) -> Any:
    """A row for each held-out prediction of a model, in the workspace or in a revision."""
    with chdir(_project()):
        [revision] = read_revisions([rev or WORKSPACE])
        return held_out(revision, model)[0]


def _project() -> Path:
    """A notebook may lie anywhere in its project."""
    return project_of(Path.cwd()) or Path.cwd()


def held_out(revision: Revision, model: str) -> tuple[Any, Subset]:
    """The predictions, and the data that their `subset_row` points into."""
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

    rows, origins = outcome.row, subset.data.origins
    labels, predicted = subset.data.labels[rows], np.array(subset.classes)[outcome.predicted]
    columns = {
        "file": pd.Categorical(np.array(origins.names, object)[origins.file[rows]]),
        "row": origins.row[rows],
        "label": labels,
        "predicted": predicted,
        "correct": labels == predicted,
        "seed": outcome.seed + 1,
        "fold": outcome.fold + 1,
        "subset_row": rows,
    }
    if (given := outcome.probabilities) is not None:
        columns["confidence"] = given[np.arange(len(rows)), outcome.predicted]
        columns |= {f"p_{label}": given[:, k] for k, label in enumerate(subset.classes)}
    return pd.DataFrame(columns), subset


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
