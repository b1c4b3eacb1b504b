"""Choosing a network's temperature, the one number that all its scores are divided by.

A temperature below 1 makes the probabilities surer, one above 1 less sure, and none changes which
class is the likeliest. It is chosen on training rows, where a network does better than it will on
new ones. docs/methods.md says how that is allowed for, and how well it works.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream

SAMPLE_SIZE = 5000
# A temperature is one of these, so a processor whose exp rounds otherwise finds the same one.
_SHARPER = [hundredths / 100 for hundredths in range(100, 9, -1)]
_SOFTER = [hundredths / 100 for hundredths in range(100, 1001)]


class TrainingSample(NamedTuple):
    """Some of a fit's training rows, on which the finished model is calibrated and scored."""

    rows: Array  # of X
    labels: Array  # indices into the classes
    weights: Array
    fraction: float  # of all the training rows

    @classmethod
    def of(
        cls, rows: Array, labels: Array, weights: Array | None, size: int = SAMPLE_SIZE
    ) -> "TrainingSample":
        """No model's seed has a say in it, so a committee's members all get the same."""
        chosen = np.arange(len(rows))
        if len(rows) > size:
            chosen = np.sort(stream(0, "training sample").choice(chosen, size, replace=False))
        weights = np.ones(len(chosen)) if weights is None else weights[chosen]
        return cls(rows[chosen], labels[chosen], weights, len(chosen) / len(rows))


def temperature_for(scores: Array, sample: TrainingSample) -> float:
    """The temperature for these (row, class) scores, whose softmax is the probabilities.

    It moves from 1 for as long as the log loss falls. On the way down, that loss takes a fraction
    of the rows to be of the class that the network ranks second. Otherwise a network that knows
    its training rows by heart would be made certain of everything.
    """
    scores = np.ascontiguousarray(scores.T)  # NumPy is quicker with the long axis last
    scores = scores - scores.max(axis=0)
    weights = sample.weights / sample.weights.sum()
    of_truth = scores[sample.labels, np.arange(scores.shape[1])]
    of_second = np.sort(scores, axis=0)[-2]

    def mean(values: Array) -> float:
        return float((weights * values).sum())

    # The log loss is least where the score that the probabilities expect is that of the truth.
    # The expected score falls as the temperature rises.
    def expected(temperature: float) -> float:
        odds = np.exp(scores / temperature)
        return mean((odds * scores).sum(axis=0) / odds.sum(axis=0))

    truth, untouched = mean(of_truth), expected(1)
    if untouched > truth:  # too sure even of its own training rows
        return _first(_SOFTER, lambda temperature: expected(temperature) <= truth)
    rows = _effective_rows(scores, weights) / sample.fraction
    doubted = _doubted_fraction(error_rate=mean(of_truth < 0), rows=rows)
    doubted_truth = (1 - doubted) * truth + doubted * mean(of_second)
    if untouched < doubted_truth:
        return _first(_SHARPER, lambda temperature: expected(temperature) >= doubted_truth)
    return 1.0


def _doubted_fraction(error_rate: float, rows: float) -> float:
    """A cautious guess of how many more errors new rows bring: the fewer rows, the more."""
    return float(min(error_rate + 4 / rows ** (2 / 3), 0.5))


def _first(temperatures: list[float], is_far_enough: Callable[[float], bool]) -> float:
    """The first that is far enough from 1, by bisection, or else the last."""
    last = len(temperatures) - 1
    return temperatures[bisect_left(temperatures, True, hi=last, key=is_far_enough)]


def _effective_rows(scores: Array, weights: Array) -> float:
    """How many distinct rows of equal weight would tell as much, by Kish's formula.

    Copies of an image have the same scores, and count as one row with the sum of their weights.
    """
    _, image = np.unique(scores.min(axis=0), return_inverse=True)
    return float(1 / np.square(np.bincount(image, weights)).sum())
