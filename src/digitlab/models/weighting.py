"""How much each training row counts: its `sample_weight` times its class's `class_weight`.

Both mean what they do in scikit-learn. A row of weight 2 counts as two rows. If no weights are
given, they are None and not an array of ones, so that training skips the multiplication.
"""

from typing import Any, Literal

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.core.settings import Positive

ClassWeight = Literal["balanced"] | dict[Any, Positive] | None


def as_sample_weight(given: Any, count: int) -> Array:
    """Check a user's `sample_weight`, and return it as a float for each of `count` images."""
    try:
        weights = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise DigitlabError(f"sample_weight: it must hold numbers ({error}).") from error
    if weights.shape not in ((), (count,)):
        raise DigitlabError(
            f"sample_weight: there are {count} images, and weights of shape {weights.shape}."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise DigitlabError("sample_weight: each weight must be finite, and not negative.")
    return np.broadcast_to(weights, count)


def row_weights(
    class_weight: ClassWeight, classes: Array, labels: Array, sample_weight: Array | None = None
) -> Array | None:
    """The weight of each row, or None if nothing is weighted. `labels` index `classes`."""
    if class_weight is None:
        return sample_weight
    if isinstance(class_weight, dict):
        by_class = _weights_by_class(class_weight, classes.tolist())
    else:  # "balanced": every class gets the same total, and the sum of all weights is kept
        totals = np.bincount(labels, sample_weight)
        by_class = totals.sum() / (len(totals) * totals)
    return by_class[labels] if sample_weight is None else by_class[labels] * sample_weight


def _weights_by_class(class_weight: dict[Any, float], classes: list[Any]) -> Array:
    """An array with each class's weight in `class_weight`, or 1 for a class that is not in it.

    A key may be a class or that class as text, so 8 and "8" mean the same.
    """
    index_of = {key: n for n, label in enumerate(classes) for key in (label, str(label))}
    weights = np.ones(len(classes))
    for name, weight in class_weight.items():
        index = index_of.get(name, index_of.get(str(name)))
        if index is None:
            hint = suggest(name, [str(label) for label in classes])
            raise DigitlabError(f"class_weight: the training rows have no class {name}. {hint}")
        weights[index] = weight
    return weights


def with_mean_one(weights: Array) -> Array:
    """The weights divided by their mean, so that mean(weight * loss) is the weighted mean loss."""
    return np.asarray(weights / weights.mean(), np.float32)


def weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights
