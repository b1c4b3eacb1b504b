"""Results and predictions as pandas DataFrames."""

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
            scores = flat_scores(runs_of(model), model["interval"])
            row |= {key: np.nan if value is None else value for key, value in scores.items()}
            params = {_column(key, row): _hashable(v) for key, v in _settings(model["params"])}
            params.pop("model.seeds", None)  # `seeds` says how many were really fitted
            rows.append(row | params)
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
    outcome, subset = cached_outcome(revision, model)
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
