"""How much each training row counts: its `sample_weight` times its class's `class_weight`.

Both mean what they do in scikit-learn. A row of weight 2 counts as two rows. Where nothing is
weighted the weights are None, and no formula spends time on them.
"""

from typing import Any, Literal

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.core.settings import Positive

ClassWeight = Literal["balanced"] | dict[Any, Positive] | None


def as_sample_weight(given: Any, count: int) -> Array:
    """What a user passed, as a number for each of so many images."""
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
    """The weight of each row. `labels` are indices into `classes`."""
    if class_weight is None:
        return sample_weight
    if isinstance(class_weight, dict):
        by_class = listed_weights(class_weight, classes.tolist())
    else:  # every class gets the same total, and the sum of all weights stays as it was
        totals = np.bincount(labels, sample_weight)
        by_class = totals.sum() / (len(totals) * totals)
    return by_class[labels] if sample_weight is None else by_class[labels] * sample_weight


def listed_weights(listed: dict[Any, float], classes: list[Any]) -> Array:
    """A weight for each class, 1 unless it is listed. The names 8 and "8" are the same."""
    places = {name: n for n, label in enumerate(classes) for name in (label, str(label))}
    weights = np.ones(len(classes))
    for name, weight in listed.items():
        place = places.get(name, places.get(str(name)))
        if place is None:
            hint = suggest(name, [str(label) for label in classes])
            raise DigitlabError(f"class_weight: the training rows have no class {name}. {hint}")
        weights[place] = weight
    return weights


def with_mean_one(weights: Array) -> Array:
    """Scaled so that the mean of weight times loss is the weighted mean of the losses."""
    return np.asarray(weights / weights.mean(), np.float32)


def weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights
