"""What training leaves beside the saved model: held-out predictions, curves and pictures.

Scores and figures are made from this alone, so they do not depend on the learners' code.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array, read_arrays, read_json, write_arrays, write_json

_COLUMNS = "row", "seed", "fold", "predicted", "probabilities", "ranking"
_FACTS = "name", "warnings", "split", "scored_on", "is_random", "idle", "training_scores"
_SIGNATURE = "fit.json"
LEAST_PROBABILITY = 1e-15  # in a log loss, so that one sure mistake does not make it infinite


def log_losses(truth: Array, probabilities: Array) -> Array:
    """Each row's. `truth` has indices into the classes."""
    given = probabilities[np.arange(len(truth)), truth].astype(float)
    return np.asarray(np.log(1 / np.maximum(given, LEAST_PROBABILITY)))


class Curves(NamedTuple):
    """One panel: a quantity after each step of the fit."""

    quantity: str
    step: str
    lines: dict[str, Array]  # by legend entry
    log_scale: bool = False


class Pictures(NamedTuple):
    """A sheet of signed images."""

    what: str
    images: Array
    captions: list[str]  # one for each image, or none


@dataclass(frozen=True, eq=False)
class Outcome:
    """The held-out predictions of all seeds and folds, end to end, and how the fits went."""

    name: str
    row: Array  # in the task's subset
    seed: Array  # counted from 0
    fold: Array
    predicted: Array  # an index into the task's classes
    probabilities: Array | None = None  # (prediction, class)
    ranking: Array | None = None  # likewise: log-odds, or scores if there are no probabilities
    warnings: list[str] = field(default_factory=list)
    split: str | None = None  # its identity, which version 0.1 did not store
    scored_on: str = "held-out"
    is_random: bool = True
    idle: list[str] = field(default_factory=list)  # params that had no effect
    # For each fit, its `train_accuracy` and `train_log_loss`. Versions before 0.3 stored none.
    training_scores: list[dict[str, float | None]] = field(default_factory=list)
    curves: list[list[Curves]] = field(default_factory=list)  # for each of the first few fits
    pictures: list[Pictures] = field(default_factory=list)  # of the first fit

    @property
    def scores(self) -> Array | None:
        return self.probabilities if self.ranking is None else self.ranking

    def save(self, folder: Path) -> None:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        write_arrays(folder / "heldout.npz", {k: v for k, v in columns.items() if v is not None})
        arrays: dict[str, Array] = {}

        def put(array: Array) -> str:
            arrays[key := str(len(arrays))] = array
            return key

        curves = [
            [c._asdict() | {"lines": {k: put(v) for k, v in c.lines.items()}} for c in fit]
            for fit in self.curves
        ]
        pictures = [each._asdict() | {"images": put(each.images)} for each in self.pictures]
        write_arrays(folder / "exhibits.npz", arrays)
        facts = {name: getattr(self, name) for name in _FACTS}
        write_json(folder / _SIGNATURE, facts | {"curves": curves, "pictures": pictures})

    @classmethod
    def open(cls, folder: Path) -> "Outcome":
        facts = read_json(folder / _SIGNATURE)
        columns: dict[str, Any] = read_arrays(folder / "heldout.npz")
        columns.setdefault("seed", np.zeros_like(columns["fold"]))
        if "curves" in facts:
            arrays = read_arrays(folder / "exhibits.npz")
            facts["curves"] = [
                [
                    Curves(**c | {"lines": {k: arrays[v] for k, v in c["lines"].items()}})
                    for c in fit
                ]
                for fit in facts["curves"]
            ]
            facts["pictures"] = [
                Pictures(**each | {"images": arrays[each["images"]]}) for each in facts["pictures"]
            ]
        return cls(**columns, **facts)
