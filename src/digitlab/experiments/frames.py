"""`digitlab.results` and `digitlab.predictions`: a project's results as pandas DataFrames."""

import re
import warnings
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from digitlab.data.subset import Subset
from digitlab.evaluation.runs import runs_of
from digitlab.evaluation.scores import Record
from digitlab.evaluation.tables import flat_scores
from digitlab.experiments.cached_outcomes import cached_outcome
from digitlab.experiments.comparison import flattened
from digitlab.experiments.comparison_tables import stale_notes
from digitlab.experiments.revisions import WORKSPACE, Revision, read_revisions
from digitlab.project.places import project_of


def results(*revisions: str) -> Any:
    """Return a DataFrame with the scores and params of each model in each revision.

    A revision is an experiment, a commit or "workspace". The default is HEAD, its experiments and
    the workspace. Scores that are out of date are left out, with a warning.
    """
    with chdir(_project_folder()):
        loaded = read_revisions(list(revisions))
    for note in stale_notes(loaded):
        warnings.warn(note, stacklevel=2)
    rows = []
    for revision in loaded:
        for name, (task, model) in revision.results.items():
            row = {"experiment": revision.name, "model": name, "scored_on": task["scored_on"]}
            scores = flat_scores(runs_of(model), model["interval"])
            row |= {key: np.nan if value is None else value for key, value in scores.items()}
            params = {
                _column_name(key, row): _hashable(value)
                for key, value in _dotted_params(model["params"])
            }
            params.pop("model.seeds", None)  # `seeds` says how many were really fitted
            rows.append(row | params)
    return pd.DataFrame(rows)


def _dotted_params(params: Record) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for a model's stored params.

    The task's own dataset stays under `datasets`. Those of also_train and also_test go to `other`.
    """
    task_dataset, *extra_datasets = params["datasets"].items()
    yield from flattened(params | {"datasets": dict([task_dataset]), "other": dict(extra_datasets)})


def _column_name(key: str, taken: dict[str, Any]) -> str:
    """Name a param's column without its entry's name, so that one column serves all models.

    tasks.ex3.split.folds becomes task.split.folds, and models.ex3_mlp.hidden becomes just hidden.
    A model's param keeps the prefix `model.` only if its bare name is among the `taken` columns.
    """
    match = re.match(r"(\w+)s\.[^.]+\.(.+)", key)
    if not match:
        return key
    section, name = match.groups()
    if section == "model" and name not in ("seed", *taken):
        return name
    return f"{section}.{name}"


def _hashable(value: Any) -> Any:
    """Turn lists into tuples, so that pandas can group by the value."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def predictions(model: str, rev: str | None = None) -> Any:
    """Return a DataFrame of a model's held-out predictions, in `rev` or else in the workspace."""
    with chdir(_project_folder()):
        [revision] = read_revisions([rev or WORKSPACE])
        table, _ = held_out_predictions(revision, model)
        return table


def _project_folder() -> Path:
    """Return the project around the working directory, since a notebook may be in a subfolder."""
    return project_of(Path.cwd()) or Path.cwd()


def held_out_predictions(revision: Revision, model: str) -> tuple[Any, Subset]:
    """Return a DataFrame of a model's predictions, and the images that its `subset_row` indexes."""
    outcome, subset = cached_outcome(revision, model)
    rows, origins = outcome.row, subset.data.origins
    labels = subset.data.labels[rows]
    predicted = np.array(subset.classes)[outcome.predicted]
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
    probabilities = outcome.probabilities
    if probabilities is not None:
        columns["confidence"] = probabilities[np.arange(len(rows)), outcome.predicted]
        for index, label in enumerate(subset.classes):
            columns[f"p_{label}"] = probabilities[:, index]
    return pd.DataFrame(columns), subset
