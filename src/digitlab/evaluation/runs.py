"""What the stored results keep of each seed, so that git alone is enough for any verdict."""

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
    """One seed's fits of one model."""

    folds: list[Record]  # their scores
    fitted: float  # rows in a fold, on average
    scored: float
    mistakes: str  # if there is one fold: a bit for each row, in base64
    answers: str | None  # the classes given to the mistaken rows; version 0.1 stored none

    @classmethod
    def of(
        cls, folds: list[Record], fitted: float, truth: Array, predicted: Array, classes: int
    ) -> "Run":
        wrong = (truth != predicted) if len(folds) == 1 else np.zeros(0, bool)
        answers = packed(predicted[np.flatnonzero(wrong)], classes)
        return cls(folds, fitted, len(truth) / len(folds), _text(wrong), answers)

    def effects(self, task: Record, metric: str) -> Array:
        """Each row's effect on a score of a single fold that is made of right and wrong answers."""
        wrong = _bits(self.mistakes, round(self.scored)) > 0
        if metric == "accuracy":
            return accuracy_effects(~wrong)
        classes = task["classes"]
        truth = _unpacked(task["truth"], len(classes))
        predicted = truth.copy()
        predicted[wrong] = _unpacked(self.answers or "", len(classes))
        positive = None if task["positive"] is None else classes.index(task["positive"])
        return row_effects(metric, truth, predicted, positive)


def of_distinct_images(task: Record, effects: Array) -> Array:
    """The rows' effects, with that of each exact copy added to its original's."""
    if originals := task.get("originals"):
        return np.bincount(_unpacked(originals, len(effects)), effects, len(effects))
    return effects


def stored(runs: Sequence[Run]) -> Record:
    """The part of a model's results that `runs_of` reads."""
    evidence: Record = {"scored": runs[0].scored, "fitted": runs[0].fitted}
    evidence |= {"mistakes": [r.mistakes for r in runs], "answers": [r.answers for r in runs]}
    return {"folds": [fold for run in runs for fold in run.folds], "evidence": evidence}


def runs_of(model: Record) -> list[Run]:
    kept = model["evidence"]
    mistakes, answers = (np.ravel(kept.get(key, [None])).tolist() for key in Run._fields[-2:])
    each = len(model["folds"]) // len(mistakes)
    return [
        Run(model["folds"][seed * each :][:each], kept["fitted"], kept["scored"], *texts)
        for seed, texts in enumerate(zip(mistakes, answers, strict=True))
    ]


def means_of(runs: Sequence[Run]) -> Record:
    folds = [fold for run in runs for fold in run.folds]
    return {name: mean_of(folds, name) for name in (*SCORES, *ON_TRAINING_ROWS.values())}


def spreads_of(runs: Sequence[Run]) -> Record:
    """Each score's standard deviation over the seeds. One seed has none."""
    by_seed = [means_of([run]) for run in runs]
    columns = {name: [each[name] for each in by_seed] for name in SCORES}
    return {
        name: float(np.std(values, ddof=1)) if len(runs) > 1 and None not in values else None
        for name, values in columns.items()
    }


def packed(numbers: Array, limit: int) -> str:
    """Numbers below `limit`, each in the fewest bits that hold any: their count, then base64."""
    return f"{len(numbers)}:{_text(numbers[:, None] >> np.arange((limit - 1).bit_length()) & 1)}"


def _unpacked(text: str, limit: int) -> Array:
    (count, content), width = text.split(":"), (limit - 1).bit_length()
    bits = _bits(content, int(count) * width).reshape(-1, width)
    return np.asarray(bits @ (1 << np.arange(width)))


def _text(bits: Array) -> str:
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def _bits(text: str, count: int) -> Array:
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8))[:count]
