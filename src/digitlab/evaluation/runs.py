"""Storing a model's runs, and reading them back. A *run* is one seed's fits on all folds.

metrics/tasks/<task>.json keeps each run's scores by fold. If there is only one fold (a *single
split*), it also keeps which rows were wrong, packed into short texts. That file is in git, so
`digitlab compare` can test two experiments without DVC's cache.

A row's *effect* on a score is how much lower the score would be without that row (the jackknife).
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.scores import (
    ON_TRAINING_ROWS,
    SCORES,
    Record,
    accuracy_effects,
    mean_of,
    row_effects,
)


class Run(NamedTuple):
    """The scores of one model with one seed, and on a single split also its mistakes."""

    folds: list[Record]  # each fold's scores
    training_size: float  # the number of training rows in a fold, on average
    held_out_size: float  # the number of held-out rows in a fold, on average
    mistakes: str  # a bit for each row, in base64: 1 if it was wrong. Empty with several folds
    answers: str | None  # the wrong rows' predicted classes, `packed`. None in version 0.1

    @classmethod
    def of(
        cls, folds: list[Record], training_size: float, truth: Array, predicted: Array, classes: int
    ) -> "Run":
        """A run from its folds' scores, and the true and predicted class indices of all folds."""
        wrong = (truth != predicted) if len(folds) == 1 else np.zeros(0, bool)
        answers = packed(predicted[np.flatnonzero(wrong)], classes)
        return cls(folds, training_size, len(truth) / len(folds), _bits_as_text(wrong), answers)

    def effects(self, task: Record, metric: str) -> Array:
        """Each held-out row's effect on `metric`. The run must be of a single split.

        `task` is the task's stored results. `metric` is accuracy, or a score such as F1 that needs
        only the predicted labels. Those labels are rebuilt from the true ones and the stored
        mistakes.
        """
        wrong = _bits_of_text(self.mistakes, round(self.held_out_size)) > 0
        if metric == "accuracy":
            return accuracy_effects(~wrong)
        classes = task["classes"]
        truth = _unpacked(task["truth"], len(classes))
        predicted = truth.copy()
        predicted[wrong] = _unpacked(self.answers or "", len(classes))
        positive = None if task["positive"] is None else classes.index(task["positive"])
        return row_effects(metric, truth, predicted, positive)


def of_distinct_images(task: Record, effects: Array) -> Array:
    """Merge the effects of rows that are exact copies of one image.

    The first such row gets the sum of their effects, and the others get 0. A significance test then
    counts the image as one observation. `task["originals"]` has, for each row, the first row with
    the same image. It is missing if there are no copies.
    """
    if not task.get("originals"):
        return effects
    original_of_row = _unpacked(task["originals"], len(effects))
    return np.bincount(original_of_row, effects, len(effects))


def runs_as_record(runs: Sequence[Run]) -> Record:
    """The runs as they are stored in a model's results. `runs_of` reads them back."""
    evidence = {
        "scored": runs[0].held_out_size,
        "fitted": runs[0].training_size,
        "mistakes": [run.mistakes for run in runs],
        "answers": [run.answers for run in runs],
    }
    return {"folds": [fold for run in runs for fold in run.folds], "evidence": evidence}


def runs_of(model: Record) -> list[Run]:
    """The run of each seed, from a model's stored results."""
    evidence = model["evidence"]
    # Version 0.1 had one seed. It stored that seed's mistakes without a list, and no answers.
    mistakes = np.ravel(evidence["mistakes"]).tolist()
    answers = evidence.get("answers", [None])
    folds_per_seed = len(model["folds"]) // len(mistakes)
    runs = []
    for seed in range(len(mistakes)):
        folds = model["folds"][seed * folds_per_seed : (seed + 1) * folds_per_seed]
        sizes = evidence["fitted"], evidence["scored"]
        runs.append(Run(folds, *sizes, mistakes[seed], answers[seed]))
    return runs


def means_of(runs: Sequence[Run]) -> Record:
    """Each score's mean over all seeds and folds, the training scores included."""
    folds = [fold for run in runs for fold in run.folds]
    return {name: mean_of(folds, name) for name in (*SCORES, *ON_TRAINING_ROWS.values())}


def spreads_of(runs: Sequence[Run]) -> Record:
    """Each score's standard deviation over the seeds. It is None if there is only one seed."""
    by_seed = [means_of([run]) for run in runs]
    columns = {name: [means[name] for means in by_seed] for name in SCORES}
    return {
        name: float(np.std(values, ddof=1)) if len(runs) > 1 and None not in values else None
        for name, values in columns.items()
    }


def packed(numbers: Array, limit: int) -> str:
    """Encode whole numbers below `limit` as a short text, of the form "<count>:<bits in base64>".

    Each number takes as many bits as `limit - 1` needs, with the lowest bit first.
    """
    width = (limit - 1).bit_length()
    bits = (numbers[:, None] >> np.arange(width)) & 1
    return f"{len(numbers)}:{_bits_as_text(bits)}"


def _unpacked(text: str, limit: int) -> Array:
    """The numbers that `packed` turned into this text."""
    count, content = text.split(":")
    width = (limit - 1).bit_length()
    bits = _bits_of_text(content, int(count) * width).reshape(-1, width)
    place_values = 1 << np.arange(width)  # 1, 2, 4 and so on
    return np.asarray(bits @ place_values)


def _bits_as_text(bits: Array) -> str:
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def _bits_of_text(text: str, count: int) -> Array:
    """The first `count` bits of a base64 text, as an array of 0 and 1."""
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8))[:count]
