"""Turning a fitted learner's formula into a function from any number of images to their logits.

`Learner.predictor` in `estimator.py` calls this. Images are converted a part at a time, so that
predicting a large dataset takes little memory.
"""

from collections.abc import Callable

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import Shape, row_by_row

Formula = Callable[..., Array]  # NumPy code on (n, pixels) images, which gets compiled
Predictor = Callable[[Pixels], Array]  # from images to their (n, outputs) logits
PIXELS_AT_ONCE = 2**21  # so many prepared pixels stay in the cache until they are used


def plain_predictor(logits: Callable[[Array], Array], shape: Shape) -> Predictor:
    """A predictor that calls `logits`, which is any Python, on (n, height, width) floats."""
    return _in_parts(lambda pixels: logits(as_floats(pixels).reshape(-1, *shape)), shape)


def compiled_predictor(
    formula: Formula, preparation: Formula | None, shape: Shape, images_at_once: int
) -> Predictor:
    """A predictor that computes `formula(preparation(images))` in compiled code.

    The two are compiled separately, because each has a batch size that suits it.
    """
    logits = row_by_row(formula, min(images_at_once, _images_in_cache(shape)))
    if preparation is None:
        return logits
    prepare = compiled_per_pixel(preparation, shape)
    return _in_parts(lambda pixels: logits(prepare(pixels)), shape)


def compiled_per_pixel(formula: Formula, shape: Shape) -> Callable[..., Array]:
    """Compile a formula that makes many values for each pixel, such as a warp.

    Its batches are small, so that those values fit in the cache.
    """
    return row_by_row(formula, max(1, 2**14 // (shape[0] * shape[1])))


def _images_in_cache(shape: Shape) -> int:
    """How many images of this shape make about `PIXELS_AT_ONCE` pixels."""
    return 1 + PIXELS_AT_ONCE // (shape[0] * shape[1])


def _in_parts(predictor: Predictor, shape: Shape) -> Predictor:
    """Wrap a predictor so that it gets only as many images at once as fit in the cache."""
    size = _images_in_cache(shape)

    def predict(pixels: Pixels) -> Array:
        starts = range(0, len(pixels.rows), size)
        parts = (take(pixels, slice(start, start + size)) for start in starts)
        return np.concatenate([predictor(part) for part in parts])

    return predict
