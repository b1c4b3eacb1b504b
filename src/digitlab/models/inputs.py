"""Checking what users pass to an estimator. Plain arrays get by without importing scikit-learn."""

import math
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.pixels import Pixels, as_floats, pixels_of, take

_ROWS_AT_ONCE = 256


def as_images(X: Any) -> Array:
    """An (n, pixels) or (n, height, width) array of uint8 or float32, copied only if need be."""
    plain = isinstance(X, np.ndarray) and X.dtype.kind in "buif" and X.ndim in (2, 3) and X.size
    if not plain:
        from sklearn.utils import check_array

        X = check_array(X, allow_nd=True)
    if X.ndim > 3:
        raise DigitlabError(f"X has shape {X.shape}. Pass (n, pixels) or (n, height, width).")
    return np.ascontiguousarray(X, np.uint8 if X.dtype.char in "B?" else np.float32)


def shape_of(images: Array) -> tuple[int, int]:
    """Height and width. Unrolled images are taken to be square if they can be."""
    if images.ndim == 3:
        return images.shape[1], images.shape[2]
    side = math.isqrt(images.shape[1])
    return (side, side) if side * side == images.shape[1] else (1, images.shape[1])


def as_pixels(images: Array, rows: Array | None) -> tuple[Pixels, float]:
    """The chosen rows on the learners' scale, and their largest magnitude on that scale.

    Bytes run to 255 and are divided by it, unless they are all 0 or 1. Floats stay as they are.
    """
    matrix = images.reshape(len(images), -1)
    chosen = np.arange(len(matrix))
    chosen = chosen if rows is None else chosen[rows]
    brightest = 0.0
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        block = matrix[part if rows is None else chosen[part]]
        largest = _largest_magnitude(block)
        if matrix.itemsize == 1 and largest > 1:
            return pixels_of(matrix, chosen, 255.0), 1.0
        if not math.isfinite(largest):
            raise DigitlabError("X contains NaN or infinity. Fill in or remove those rows.")
        brightest = max(brightest, largest)
    return pixels_of(matrix, chosen), brightest


def _largest_magnitude(block: Array) -> float:
    if block.itemsize == 1:
        return float(block.item(block.argmax()))  # on one image, quicker than max()
    return max(float(block.max()), -float(block.min()))


def check_scale(fitted: float, given: float, pixels: Pixels) -> None:
    """Refuse pixels of 0..255 for a model of 0..1, and the reverse."""
    if not (0.5 < min(fitted, given) < 1.5 and 100 < max(fitted, given) <= 255):
        return
    # A scaler in front of the model can blow up a rare pixel. That is no mistake.
    if given > fitted and np.mean(as_floats(take(pixels, slice(_ROWS_AT_ONCE))) > 50) < 0.02:
        return
    raise DigitlabError(
        f"the model was fitted on pixels up to {fitted:g}, but these reach {given:g}. "
        "Pass uint8 (which is divided by 255) or floats of 0..1, in fit and predict alike."
    )


def as_labels(y: Any, count: int) -> Array:
    if y is None:
        raise DigitlabError("fit requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim != 1 or labels.dtype.kind not in "buiU":
        from sklearn.utils.multiclass import check_classification_targets
        from sklearn.utils.validation import assert_all_finite, column_or_1d

        labels = column_or_1d(labels, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    if len(labels) != count:
        raise DigitlabError(f"there are {count} images but {len(labels)} labels.")
    return labels
