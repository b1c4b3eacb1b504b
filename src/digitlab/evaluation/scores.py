"""Scores of predictions. A ratio whose denominator is 0 counts as 0, so no score is ever NaN."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import log_losses

Record = dict[str, Any]
_CALIBRATION_BINS = 10


class Counts(NamedTuple):
    """For each class against all the others: true and false positives and negatives."""

    tp: Array
    tn: Array
    fp: Array
    fn: Array

    @classmethod
    def of(cls, truth: Array, predicted: Array, classes: int) -> "Counts":
        tp = np.bincount(truth[truth == predicted], minlength=classes)
        fp, fn = (np.bincount(each, minlength=classes) - tp for each in (predicted, truth))
        return cls(tp, len(truth) - tp - fp - fn, fp, fn)


def ratio(top: Any, bottom: Any) -> Array:
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))


# A line here gives a score its place in all tables, its interval and its verdicts.
BY_CLASS: dict[str, Callable[[Counts], Array]] = {
    "precision": lambda n: ratio(n.tp, n.tp + n.fp),
    "recall": lambda n: ratio(n.tp, n.tp + n.fn),
    "f1": lambda n: ratio(2 * n.tp, 2 * n.tp + n.fp + n.fn),
}
COUNTS = Counts._fields
HEADLINE = (*BY_CLASS, "accuracy")
OF_PROBABILITIES = "auc", "log_loss"
SCORES = (*HEADLINE, *OF_PROBABILITIES)
# A score's counterpart on the rows that the model was trained on.
ON_TRAINING_ROWS = {"accuracy": "train_accuracy", "log_loss": "train_log_loss"}


def advantage(metric: str, difference: float) -> float:
    """Positive if a score that differs by so much is the better one."""
    return -difference if metric == "log_loss" else difference


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    """counts[true class, predicted class]"""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def by_class(truth: Array, predicted: Array, scores: Array | None, classes: int) -> list[Record]:
    """Each class against all the others."""
    counts = Counts.of(truth, predicted, classes)
    columns = counts._asdict() | {name: score(counts) for name, score in BY_CLASS.items()}
    columns["accuracy"] = (counts.tp + counts.tn) / len(truth)
    return [
        {name: column[k].item() for name, column in columns.items()}
        | {"auc": None if scores is None else auc(truth == k, scores[:, k])}
        for k in range(classes)
    ]


def overall(classes: list[Record], positive: int | None) -> Record:
    """With two classes, the positive one's figures. With more, summed counts and macro averages.

    A class that is neither among the rows nor among the predictions is left out of the averages.
    """
    if positive is not None:
        return dict(classes[positive])
    record: Record = {name: sum(each[name] for each in classes) for name in COUNTS}
    met = [each for each in classes if each["tp"] + each["fp"] + each["fn"]]
    record |= {name: mean_of(met, name) for name in BY_CLASS}
    record["accuracy"] = record["tp"] / (record["tp"] + record["fn"])
    return record | {"auc": mean_of(classes, "auc")}


def accuracy_effects(correct: Array) -> Array:
    """How much lower the accuracy would be without each row: the jackknife."""
    return np.asarray((correct - correct.mean()) / max(len(correct) - 1, 1))


def row_effects(name: str, truth: Array, predicted: Array, positive: int | None) -> Array:
    """The same for the overall value of a score by class."""
    correct = truth == predicted
    classes = 1 + max(truth.max(), predicted.max(), positive or 0)
    score, counts = BY_CLASS[name], Counts.of(truth, predicted, classes)
    averaged = counts.tn < len(truth) if positive is None else np.arange(classes) == positive
    tp, tn, fp, fn = (
        (score(counts) - score(counts._replace(**{kind: count - 1}))) * averaged / averaged.sum()
        for kind, count in counts._asdict().items()
    )
    # A row is a true negative of every class but its own and the predicted one.
    own = np.where(correct, (tp - tn)[truth], (fn - tn)[truth] + (fp - tn)[predicted])
    return np.asarray(own + tn.sum())


def mean_of(records: list[Record], name: str) -> float | None:
    values = [record[name] for record in records if record.get(name) is not None]
    return math.fsum(values) / len(values) if values else None


def log_loss(truth: Array, probabilities: Array) -> float:
    return float(np.mean(log_losses(truth, probabilities)))


def hits_and_alarms(positive: Array, scores: Array) -> tuple[Array, Array]:
    """The true and the false positives as the threshold falls past each distinct score."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(positive[order])[ends]
    return np.append(0, hits), np.append(0, ends + 1 - hits)


def auc(positive: Array, scores: Array) -> float | None:
    """The area under the ROC curve. There is none without rows of both kinds."""
    hits, alarms = hits_and_alarms(positive, scores)
    pairs = hits[-1] * alarms[-1]
    return float(np.trapezoid(hits, alarms) / pairs) if pairs else None


def pooled_curves(truth: Array, scores: Array, positive: int | None) -> dict[str, Array]:
    """The ROC and precision-recall curves of the positive class, or of all classes pooled."""
    if positive is None:
        wanted = truth[:, None] == np.arange(scores.shape[1])
        hits, alarms = hits_and_alarms(wanted.ravel(), scores.ravel())
    else:
        hits, alarms = hits_and_alarms(truth == positive, scores[:, positive])
    return {
        "false_positive_rate": ratio(alarms, alarms[-1]),
        "recall": ratio(hits, hits[-1]),
        "precision": np.append(1, hits[1:] / (hits + alarms)[1:]),
    }


def calibration(correct: Array, confidence: Array) -> Record:
    """Accuracy in bins of confidence, and the expected calibration error: their mean gap."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    rows, right, claimed = (np.bincount(bins, weights) for weights in (None, correct, confidence))
    used = rows > 0
    return {
        "error": float(np.abs(right - claimed).sum() / len(bins)),
        "rows": rows[used].tolist(),
        "confidence": (claimed[used] / rows[used]).tolist(),
        "accuracy": (right[used] / rows[used]).tolist(),
    }
