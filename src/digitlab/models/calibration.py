"""Temperature scaling: choosing the one number that all of a network's scores are divided by.

A network's scores are the values whose softmax is its probabilities. A temperature below 1 makes
the probabilities more confident, and one above 1 makes them less confident. It never changes which
class is the likeliest.

The temperature is chosen at the end of a fit, on a sample of the training rows. A network does
better on those rows than it will on new ones, and `temperature_for` allows for that.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream

SAMPLE_SIZE = 5000
# The temperatures to choose from. Both lists start at 1. Their steps are coarse, so that processors
# whose exp rounds differently still choose the same temperature.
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

        The draw does not depend on a model's seed, so all members of an ensemble get the same rows.
        """
        chosen = np.arange(len(rows))
        if len(rows) > size:
            chosen = np.sort(stream(0, "training sample").choice(chosen, size, replace=False))
        weights = np.ones(len(chosen)) if weights is None else weights[chosen]
        return cls(rows[chosen], labels[chosen], weights, len(chosen) / len(rows))


def temperature_for(scores: Array, sample: TrainingSample) -> float:
    """Choose the temperature, given the network's (row, class) scores for the sample.

    If a temperature above 1 lowers the sample's log loss, the best such temperature is chosen.

    Otherwise the temperature is lowered for as long as a pessimistic log loss falls. That loss
    pretends that a fraction of the rows belong to the class that the network ranks second. With the
    true log loss, a network that has memorised its training rows would be made certain of
    everything.
    """
    scores = np.ascontiguousarray(scores.T)  # NumPy is quicker with the long axis last
    scores = scores - scores.max(axis=0)
    weights = sample.weights / sample.weights.sum()
    true_class_scores = scores[sample.labels, np.arange(scores.shape[1])]
    runner_up_scores = np.sort(scores, axis=0)[-2]

    def weighted_mean(values: Array) -> float:
        return float((weights * values).sum())

    def expected_score(temperature: float) -> float:
        """The mean over the rows of sum(probability * score). A higher temperature lowers it."""
        exponentials = np.exp(scores / temperature)
        return weighted_mean((exponentials * scores).sum(axis=0) / exponentials.sum(axis=0))

    # The log loss is least where the expected score equals the mean score of the true classes.
    target, uncalibrated = weighted_mean(true_class_scores), expected_score(1)
    if uncalibrated > target:  # the network is overconfident even on its own training rows
        return _first_where(_SOFTER, lambda temperature: expected_score(temperature) <= target)

    error_rate = weighted_mean(true_class_scores < 0)  # each row's top score was shifted to 0
    training_rows = _effective_rows(scores, weights) / sample.fraction
    doubted = _doubted_fraction(error_rate, training_rows)
    target = (1 - doubted) * target + doubted * weighted_mean(runner_up_scores)
    if uncalibrated < target:
        return _first_where(_SHARPER, lambda temperature: expected_score(temperature) >= target)
    return 1.0


def _doubted_fraction(error_rate: float, rows: float) -> float:
    """The fraction of the rows that calibration treats as belonging to their runner-up class.

    It is a cautious guess at how many more errors the network will make on new rows than on its
    training rows. It is the training error rate, plus a margin that shrinks as the number of
    training rows grows. The formula is empirical: docs/methods.md says how it was chosen.
    """
    margin = 4 / rows ** (2 / 3)  # 4% at 1,000 rows, and 0.3% at 60,000
    return float(min(error_rate + margin, 0.5))


def _first_where(temperatures: list[float], is_far_enough: Callable[[float], bool]) -> float:
    """The first temperature for which `is_far_enough` is true, or the last if there is none.

    The search is a bisection, so `is_far_enough` must stay true for the rest of the list.
    """
    last = len(temperatures) - 1
    return temperatures[bisect_left(temperatures, True, hi=last, key=is_far_enough)]


def _effective_rows(scores: Array, weights: Array) -> float:
    """Kish's effective sample size: the number of equally weighted rows that this sample is worth.

    `scores` is (class, row), and `weights` sum to 1. Copies of an image count as one row, with the
    sum of their weights. Rows are taken for copies if their lowest scores are equal.
    """
    _, image_of_row = np.unique(scores.min(axis=0), return_inverse=True)
    return float(1 / np.square(np.bincount(image_of_row, weights)).sum())
