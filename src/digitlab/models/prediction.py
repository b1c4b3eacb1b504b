"""Turning a fitted learner's formula into a function from any number of images to their logits."""

from collections.abc import Callable

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import Shape, row_by_row

Formula = Callable[..., Array]  # NumPy on unrolled images, which gets compiled
Predictor = Callable[[Pixels], Array]  # from images to their (n, outputs) logits
PIXELS_AT_ONCE = 2**21  # so many prepared pixels stay in the cache until they are used


def plain_predictor(logits: Callable[[Array], Array], shape: Shape) -> Predictor:
    """For any Python on (n, height, width) floats."""
    return _in_parts(lambda pixels: logits(as_floats(pixels).reshape(-1, *shape)), shape)


def compiled_predictor(
    formula: Formula, preparation: Formula | None, shape: Shape, images_at_once: int
) -> Predictor:
    """For `formula(preparation(images))`. The two are compiled apart, as each has its best size."""
    logits = row_by_row(formula, min(images_at_once, _images_in_cache(shape)))
    if preparation is None:
        return logits
    prepare = compiled_per_pixel(preparation, shape)
    return _in_parts(lambda pixels: logits(prepare(pixels)), shape)


def compiled_per_pixel(formula: Formula, shape: Shape) -> Callable[..., Array]:
    """For a formula with many values for each pixel, which fit the cache only for a few images."""
    return row_by_row(formula, max(1, 2**14 // (shape[0] * shape[1])))


def _images_in_cache(shape: Shape) -> int:
    return 1 + PIXELS_AT_ONCE // (shape[0] * shape[1])


def _in_parts(predictor: Predictor, shape: Shape) -> Predictor:
    size = _images_in_cache(shape)

    def predict(pixels: Pixels) -> Array:
        starts = range(0, len(pixels.rows), size)
        return np.concatenate([predictor(take(pixels, slice(at, at + size))) for at in starts])

    return predict
