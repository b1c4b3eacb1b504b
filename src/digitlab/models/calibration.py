"""Temperature scaling: choosing the one number that all of a network's scores are divided by.

A temperature below 1 makes the probabilities more confident, and one above 1 less so. It never
changes which class is the likeliest. A fit chooses it at its end, on training rows, where a network
does better than it will on new ones. docs/methods.md says how that is allowed for.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream

SAMPLE_SIZE = 5000
# The temperatures to choose from, each list leading away from 1. On so coarse a grid, processors
# whose exp rounds differently still choose the same one.
_SHARPER = [hundredths / 100 for hundredths in range(100, 9, -1)]
_SOFTER = [hundredths / 100 for hundredths in range(100, 1001)]


class TrainingSample(NamedTuple):
    """Some of a fit's training rows, on which the finished model is calibrated and scored."""

    rows: Array  # indices into X
    labels: Array  # indices into the classes
    weights: Array
    fraction: float  # the sample's size divided by the number of training rows

    @classmethod
    def of(
        cls, rows: Array, labels: Array, weights: Array | None, size: int = SAMPLE_SIZE
    ) -> "TrainingSample":
        """Draw up to `size` of the training rows, with their labels and weights.

        The draw does not depend on a model's seed, so all members of a committee get the same.
        """
        chosen = np.arange(len(rows))
        if len(rows) > size:
            chosen = np.sort(stream(0, "training sample").choice(chosen, size, replace=False))
        weights = np.ones(len(chosen)) if weights is None else weights[chosen]
        return cls(rows[chosen], labels[chosen], weights, len(chosen) / len(rows))


def temperature_for(scores: Array, sample: TrainingSample) -> float:
    """The temperature for the sample's (row, class) scores, whose softmax is the probabilities.

    It moves away from 1 for as long as the log loss falls. For temperatures below 1, that loss
    pretends that a fraction of the rows belong to the class that the network ranks second.
    Otherwise a network that knows its training rows by heart would be made certain of everything.
    """
    scores = np.ascontiguousarray(scores.T)  # NumPy is quicker with the long axis last
    scores = scores - scores.max(axis=0)
    weights = sample.weights / sample.weights.sum()
    true_class_scores = scores[sample.labels, np.arange(scores.shape[1])]
    runner_up_scores = np.sort(scores, axis=0)[-2]

    def weighted_mean(values: Array) -> float:
        return float((weights * values).sum())

    def expected_score(temperature: float) -> float:
        """The mean score under the probabilities at this temperature. It falls as that rises."""
        exponentials = np.exp(scores / temperature)
        return weighted_mean((exponentials * scores).sum(axis=0) / exponentials.sum(axis=0))

    # The log loss is least where the expected score equals the mean score of the true classes.
    target, uncalibrated = weighted_mean(true_class_scores), expected_score(1)
    if uncalibrated > target:  # the network is overconfident even on its own training rows
        return _first_where(_SOFTER, lambda temperature: expected_score(temperature) <= target)

    error_rate = weighted_mean(true_class_scores < 0)
    training_rows = _effective_rows(scores, weights) / sample.fraction
    doubted = _doubted_fraction(error_rate, training_rows)
    target = (1 - doubted) * target + doubted * weighted_mean(runner_up_scores)
    if uncalibrated < target:
        return _first_where(_SHARPER, lambda temperature: expected_score(temperature) >= target)
    return 1.0


def _doubted_fraction(error_rate: float, rows: float) -> float:
    """The fraction of the rows that are treated as belonging to their runner-up class.

    It is a cautious guess at how many more errors the network will make on new rows. It grows with
    the training error rate, and is larger for few training rows.
    """
    return float(min(error_rate + 4 / rows ** (2 / 3), 0.5))


def _first_where(temperatures: list[float], is_far_enough: Callable[[float], bool]) -> float:
    """The first temperature that is far enough from 1, found by bisection, or else the last."""
    last = len(temperatures) - 1
    return temperatures[bisect_left(temperatures, True, hi=last, key=is_far_enough)]


def _effective_rows(scores: Array, weights: Array) -> float:
    """Kish's effective sample size: how many distinct rows of equal weight would tell as much.

    `scores` is (class, row). Copies of an image have the same scores, and count as one row with the
    sum of their weights.
    """
    _, image_of_row = np.unique(scores.min(axis=0), return_inverse=True)
    return float(1 / np.square(np.bincount(image_of_row, weights)).sum())
