"""Intervals for an accuracy, and tests of whether two accuracies really differ."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from digitlab.core.files import Array
from digitlab.evaluation.scores import Record

ALPHA = 0.05


class Evidence(NamedTuple):
    """What is needed of one model to compare it with another that was scored on the same rows."""

    accuracies: list[float]  # by fold
    scored: float  # rows in a fold, on average
    fitted: float
    mistakes: str  # if there is one fold: a bit for each row, in base64

    @classmethod
    def of(cls, correct: Array, fold: Array, fitted: float) -> "Evidence":
        accuracies = (np.bincount(fold, correct) / np.bincount(fold)).tolist()
        bits = np.packbits(~correct).tobytes() if len(accuracies) == 1 else b""
        return cls(accuracies, len(fold) / len(accuracies), fitted, base64.b64encode(bits).decode())

    def wrong(self) -> Array:
        return np.unpackbits(np.frombuffer(base64.b64decode(self.mistakes), np.uint8))


def wilson(share: float, rows: float) -> tuple[float, float]:
    z = float(ndtri(1 - ALPHA / 2))
    reach = z * (share * (1 - share) / rows + z**2 / (4 * rows**2)) ** 0.5
    centre, scale = share + z**2 / (2 * rows), 1 + z**2 / rows
    return max((centre - reach) / scale, 0), min((centre + reach) / scale, 1)


def corrected_error(values: Array, scored: float, fitted: float) -> float:
    """The standard error of a mean over folds that share training rows (Nadeau and Bengio)."""
    return float(np.sqrt((1 / len(values) + scored / fitted) * values.var(ddof=1)))


def interval(evidence: Evidence) -> tuple[float, float]:
    """95%, for the accuracy: Wilson's for one test set, the corrected t interval over folds."""
    values = np.array(evidence.accuracies)
    mean, folds = float(values.mean()), len(values)
    # Folds that happen to agree do not make a score surer than the number of rows allows.
    low, high = wilson(mean, min(evidence.scored * folds, evidence.scored + evidence.fitted))
    if folds == 1:
        return low, high
    error = corrected_error(values, evidence.scored, evidence.fitted)
    reach = float(stdtrit(folds - 1, 1 - ALPHA / 2)) * error
    return max(min(low, mean - reach), 0), min(max(high, mean + reach), 1)


def mcnemar(only_first_wrong: int, only_second_wrong: int) -> float:
    """The exact two-sided p-value."""
    fewer, both = min(only_first_wrong, only_second_wrong), only_first_wrong + only_second_wrong
    return min(1.0, 2 * float(bdtr(fewer, both, 0.5)))


def corrected_t_test(differences: Array, scored: float, fitted: float) -> float:
    """The two-sided p-value of t = mean(d) / sqrt((1/J + scored/fitted) var(d))."""
    error = corrected_error(differences, scored, fitted)
    if error < 1e-12:  # all folds agree, and t is undefined: use the sign test
        return mcnemar(int((differences > 0).sum()), int((differences < 0).sum()))
    return 2 * float(stdtr(len(differences) - 1, -abs(differences.mean()) / error))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false alarm among them stays below ALPHA."""
    order, adjusted = np.argsort(p_values, stable=True), np.empty(len(p_values))
    scaled = np.sort(p_values) * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()


def compare_pairs(pairs: Sequence[tuple[Evidence, Evidence]]) -> list[Record]:
    """For each pair, the first's accuracy minus the second's, and whether that is real."""
    records = []
    for first, second in pairs:
        differences = np.subtract(first.accuracies, second.accuracies)
        if len(differences) == 1:
            a, b = first.wrong(), second.wrong()
            test, p = "exact McNemar", mcnemar(int((a > b).sum()), int((b > a).sum()))
        else:
            fitted = min(first.fitted, second.fitted)
            test, p = "corrected t-test", corrected_t_test(differences, first.scored, fitted)
        records.append({"difference": float(differences.mean()), "test": test, "p": p})
    adjusted = holm([record["p"] for record in records])  # type: ignore[misc]
    return [r | {"p_holm": p, "real": p < ALPHA} for r, p in zip(records, adjusted, strict=True)]
