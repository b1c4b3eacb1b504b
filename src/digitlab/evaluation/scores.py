"""The scores of a classifier's predictions: precision, recall, F1, accuracy, AUC and log loss.

`truth` and `predicted` are always indices into the classes. An integer `positive` is the index of
the positive class in a task of two classes, and is None with more classes. A ratio whose
denominator is 0 counts as 0, so no score is ever NaN. results.py calls these functions for each
fold.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import log_losses

Record = dict[str, Any]  # plain data by name, as it is stored in JSON
_CALIBRATION_BINS = 10


class Counts(NamedTuple):
    """The true and false positives and negatives, with an entry for each class against the rest."""

    tp: Array
    tn: Array
    fp: Array
    fn: Array

    @classmethod
    def of(cls, truth: Array, predicted: Array, classes: int) -> "Counts":
        tp = np.bincount(truth[truth == predicted], minlength=classes)
        fp = np.bincount(predicted, minlength=classes) - tp
        fn = np.bincount(truth, minlength=classes) - tp
        return cls(tp, len(truth) - tp - fp - fn, fp, fn)


def ratio(top: Any, bottom: Any) -> Array:
    """top / bottom, or 0 where the bottom is 0."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))


# The scores that each class has. A line added here gives a score its column in all tables, its
# confidence interval and its significance tests.
BY_CLASS: dict[str, Callable[[Counts], Array]] = {
    "precision": lambda n: ratio(n.tp, n.tp + n.fp),
    "recall": lambda n: ratio(n.tp, n.tp + n.fn),
    "f1": lambda n: ratio(2 * n.tp, 2 * n.tp + n.fp + n.fn),
}
COUNTS = Counts._fields
HEADLINE = (*BY_CLASS, "accuracy")  # the scores in metrics/summary.json
OF_PROBABILITIES = "auc", "log_loss"
SCORES = (*HEADLINE, *OF_PROBABILITIES)
# A score's counterpart on the rows that the model was trained on.
ON_TRAINING_ROWS = {"accuracy": "train_accuracy", "log_loss": "train_log_loss"}


def advantage(metric: str, difference: float) -> float:
    """A difference in `metric`, with its sign set so that positive means better."""
    return -difference if metric == "log_loss" else difference


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    """The confusion matrix: the number of rows for each (true class, predicted class)."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def by_class(truth: Array, predicted: Array, scores: Array | None, classes: int) -> list[Record]:
    """For each class against all the others: its counts, precision, recall, F1, accuracy and AUC.

    `scores` is the (row, class) array that the AUC ranks by. Without it the AUC is None.
    """
    counts = Counts.of(truth, predicted, classes)
    columns = counts._asdict() | {name: score(counts) for name, score in BY_CLASS.items()}
    columns["accuracy"] = (counts.tp + counts.tn) / len(truth)
    return [
        {name: column[k].item() for name, column in columns.items()}
        | {"auc": None if scores is None else auc(truth == k, scores[:, k])}
        for k in range(classes)
    ]


def overall(classes: list[Record], positive: int | None) -> Record:
    """Combine the records of `by_class` into one set of counts and scores.

    With two classes, the result is the positive class's record. With more, the counts are summed,
    and precision, recall, F1 and AUC are macro averages. A class that is neither among the true
    labels nor among the predictions is left out of the averages.
    """
    if positive is not None:
        return dict(classes[positive])
    record: Record = {name: sum(of_class[name] for of_class in classes) for name in COUNTS}
    present = [of_class for of_class in classes if of_class["tp"] + of_class["fp"] + of_class["fn"]]
    record |= {name: mean_of(present, name) for name in BY_CLASS}
    record["accuracy"] = record["tp"] / (record["tp"] + record["fn"])
    return record | {"auc": mean_of(classes, "auc")}


def accuracy_effects(correct: Array) -> Array:
    """Each row's effect on the accuracy: how much lower the accuracy would be without that row.

    These leave-one-out differences (the jackknife) give the variance for significance tests.
    """
    return np.asarray((correct - correct.mean()) / max(len(correct) - 1, 1))


def row_effects(name: str, truth: Array, predicted: Array, positive: int | None) -> Array:
    """For each row, how much lower the score `name`, such as "f1", would be without that row.

    The score is the positive class's, or with more than two classes the macro average. For each
    class, a row is a true or false positive or negative, so leaving it out lowers one of that
    class's four counts by 1.
    """
    classes = 1 + max(truth.max(), predicted.max(), positive or 0)
    score, counts = BY_CLASS[name], Counts.of(truth, predicted, classes)
    is_present = counts.tn < len(truth)  # among the true labels or the predictions
    is_averaged = is_present if positive is None else np.arange(classes) == positive

    def effect_of_one(kind: str) -> Array:
        """For each class, how far the score falls if its count `kind`, such as "tp", is 1 lower."""
        with_one_less = counts._replace(**{kind: getattr(counts, kind) - 1})
        return np.asarray((score(counts) - score(with_one_less)) * is_averaged / is_averaged.sum())

    tp, tn, fp, fn = map(effect_of_one, COUNTS)
    # Count each row as a true negative of every class, and then correct that for its true class
    # and for the predicted one.
    if_right = (tp - tn)[truth]
    if_wrong = (fn - tn)[truth] + (fp - tn)[predicted]
    return np.asarray(np.where(truth == predicted, if_right, if_wrong) + tn.sum())


def mean_of(records: list[Record], name: str) -> float | None:
    """The mean of the score `name` over the records that have it, or None if no record has it."""
    values = [record[name] for record in records if record.get(name) is not None]
    return math.fsum(values) / len(values) if values else None


def log_loss(truth: Array, probabilities: Array) -> float:
    return float(np.mean(log_losses(truth, probabilities)))


def _positives_by_threshold(positive: Array, scores: Array) -> tuple[Array, Array]:
    """The numbers of true and of false positives, as a threshold falls past each distinct score.

    `positive` is a boolean for each row. Both results start with 0, for a threshold above all
    scores.
    """
    order = np.argsort(-scores)
    last_of_each_score = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    tp = np.cumsum(positive[order])[last_of_each_score]
    return np.append(0, tp), np.append(0, last_of_each_score + 1 - tp)


def auc(positive: Array, scores: Array) -> float | None:
    """The area under the ROC curve, or None unless there are both positive and negative rows."""
    tp, fp = _positives_by_threshold(positive, scores)
    pairs = tp[-1] * fp[-1]  # the number of positive rows times the number of negative rows
    return float(np.trapezoid(tp, fp) / pairs) if pairs else None


def pooled_curves(truth: Array, scores: Array, positive: int | None) -> dict[str, Array]:
    """The points of the ROC and precision-recall curves, from (row, class) scores.

    With two classes they are the positive class's curves. With more they are micro averages: each
    (row, class) pair counts as one yes-or-no prediction.
    """
    if positive is None:
        one_hot = truth[:, None] == np.arange(scores.shape[1])
        tp, fp = _positives_by_threshold(one_hot.ravel(), scores.ravel())
    else:
        tp, fp = _positives_by_threshold(truth == positive, scores[:, positive])
    return {
        "false_positive_rate": ratio(fp, fp[-1]),
        "recall": ratio(tp, tp[-1]),
        "precision": np.append(1, tp[1:] / (tp + fp)[1:]),
    }


def calibration(correct: Array, confidence: Array) -> Record:
    """The data of a reliability diagram, from each row's confidence and whether it was correct.

    The rows are put into bins by confidence. For each bin that is not empty, the result has its
    number of `rows`, their mean `confidence` and their `accuracy`. `error` is the expected
    calibration error: the mean gap between confidence and accuracy, with bins weighted by size.
    """
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    rows = np.bincount(bins)
    right = np.bincount(bins, correct)
    expected_right = np.bincount(bins, confidence)
    used = rows > 0
    return {
        "error": float(np.abs(right - expected_right).sum() / len(bins)),
        "rows": rows[used].tolist(),
        "confidence": (expected_right[used] / rows[used]).tolist(),
        "accuracy": (right[used] / rows[used]).tolist(),
    }
