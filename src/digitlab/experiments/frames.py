"""`digitlab.results` and `digitlab.predictions`: a project's results as pandas DataFrames.

They can be read from any *revision*, which is a DVC experiment, a git commit or the workspace.
"""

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
            params.pop("model.seeds", None)  # the column `seeds` has the number really fitted
            rows.append(row | params)
    return pd.DataFrame(rows)


def _dotted_params(params: Record) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each of the params that are stored with a model's scores.

    The first entry under `datasets` is the task's own dataset, and it keeps its keys. Any further
    datasets come from also_train or also_test. Their keys start with `other` instead, so that they
    get different columns from the task's own dataset.
    """
    task_dataset, *extra_datasets = params["datasets"].items()
    yield from flattened(params | {"datasets": dict([task_dataset]), "other": dict(extra_datasets)})


def _column_name(key: str, taken: dict[str, Any]) -> str:
    """Return the column for a param's dotted key, without the name of its model, task or dataset.

    All models can then share the column. For example, tasks.ex3.split.folds becomes
    task.split.folds, and models.ex3_mlp.hidden becomes just hidden. A model's param gets the prefix
    `model.` only where its bare name would clash with `seed` or with a column in `taken`.
    """
    match = re.match(r"(\w+)s\.[^.]+\.(.+)", key)  # <section>s.<entry>.<name>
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
    """Return a DataFrame of a model's held-out predictions, and the images that they are for.

    The DataFrame has a row for each prediction. Its columns `file` and `row` say where the image
    lies in the raw data, and `subset_row` is the image's index in the returned `Subset`.
    """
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
