"""The Outcome of training a model: its held-out predictions, learning curves and pictures.

The train stage saves the Outcome beside the model. Scores and figures are made from the Outcome and
never from the model, so the stages that make them do not depend on the learners' code.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array, read_arrays, read_json, write_arrays, write_json

_ARRAY_FIELDS = "row", "seed", "fold", "predicted", "probabilities", "ranking"
_JSON_FIELDS = "name", "warnings", "split", "scored_on", "is_random", "idle", "training_scores"
_JSON_FILE = "fit.json"
MIN_PROBABILITY = 1e-15  # a floor, so that one confident mistake cannot make a log loss infinite


def log_losses(truth: Array, probabilities: Array) -> Array:
    """Return the log loss of each row of probabilities. `truth` has each row's class index."""
    of_true_class = probabilities[np.arange(len(truth)), truth].astype(float)
    return np.asarray(np.log(1 / np.maximum(of_true_class, MIN_PROBABILITY)))


class Curves(NamedTuple):
    """One panel of learning curves: how a quantity changed with each step of a fit."""

    quantity: str  # the title of the y axis
    step: str  # the title of the x axis
    lines: dict[str, Array]  # by legend entry
    log_scale: bool = False


class Pictures(NamedTuple):
    """Images to draw side by side, such as a layer's weights. Their values may be negative."""

    what: str  # what they show
    images: Array  # (n, height, width)
    captions: list[str]  # one for each image, or none


@dataclass(frozen=True, eq=False)
class Outcome:
    """A model's held-out predictions, and a record of how its fits went.

    The arrays have an entry for each prediction, with those of all seeds and folds concatenated.
    """

    name: str  # of the model
    row: Array  # the image's row in the task's subset
    seed: Array  # which of the model's seeds, counted from 0
    fold: Array
    predicted: Array  # an index into the task's classes
    probabilities: Array | None = None  # (predictions, classes)
    ranking: Array | None = None  # the same shape: log-odds, or else the model's raw scores
    warnings: list[str] = field(default_factory=list)
    split: str | None = None  # the `Split.identity` of its folds; version 0.1 stored none
    scored_on: str = "held-out"  # as in `Split.scored_on`
    is_random: bool = True  # whether another seed could give another model
    idle: list[str] = field(default_factory=list)  # params that had no effect
    # For each fit, its `train_accuracy` and `train_log_loss`. Versions before 0.3 stored none.
    training_scores: list[dict[str, float | None]] = field(default_factory=list)
    curves: list[list[Curves]] = field(default_factory=list)  # for each of the first few fits
    pictures: list[Pictures] = field(default_factory=list)  # of the first fit

    @property
    def scores(self) -> Array | None:
        """The per-class scores for ROC curves: `ranking` if there is one, or else probabilities."""
        return self.probabilities if self.ranking is None else self.ranking

    def save(self, folder: Path) -> None:
        """Write the Outcome into a folder, as three files.

        heldout.npz has the predictions, and fit.json has the other fields. The arrays of the
        learning curves and pictures go into exhibits.npz, and fit.json refers to them by their keys
        there.
        """
        columns = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        present = {name: column for name, column in columns.items() if column is not None}
        write_arrays(folder / "heldout.npz", present)

        exhibits: dict[str, Array] = {}

        def store(array: Array) -> str:
            """Keep an array for exhibits.npz, and return the key that stands for it in the JSON."""
            key = str(len(exhibits))
            exhibits[key] = array
            return key

        def panel_record(panel: Curves) -> dict[str, Any]:
            lines = {legend: store(values) for legend, values in panel.lines.items()}
            return panel._asdict() | {"lines": lines}

        record = {name: getattr(self, name) for name in _JSON_FIELDS}
        record["curves"] = [list(map(panel_record, panels)) for panels in self.curves]
        record["pictures"] = [
            sheet._asdict() | {"images": store(sheet.images)} for sheet in self.pictures
        ]
        write_arrays(folder / "exhibits.npz", exhibits)
        write_json(folder / _JSON_FILE, record)

    @classmethod
    def open(cls, folder: Path) -> "Outcome":
        """Read what `save` wrote, in this version or an earlier one."""
        record = read_json(folder / _JSON_FILE)
        columns: dict[str, Any] = read_arrays(folder / "heldout.npz")
        columns.setdefault("seed", np.zeros_like(columns["fold"]))  # version 0.1 had one seed
        if "curves" not in record:  # version 0.1 stored curves in another form, which is not read
            return cls(**columns, **record)

        exhibits = read_arrays(folder / "exhibits.npz")

        def panel_from(stored: dict[str, Any]) -> Curves:
            lines = {legend: exhibits[key] for legend, key in stored["lines"].items()}
            return Curves(**stored)._replace(lines=lines)

        record["curves"] = [list(map(panel_from, panels)) for panels in record["curves"]]
        record["pictures"] = [
            Pictures(**sheet | {"images": exhibits[sheet["images"]]})
            for sheet in record["pictures"]
        ]
        return cls(**columns, **record)
