"""Turning a fitted learner's formula into a predictor: a function from images to their logits.

A formula is a NumPy function on a batch of flattened images. `row_by_row(formula, n)` compiles it
into a function that takes any number of images, and works through them in batches of up to n.

`Learner.predictor` in `estimator.py` calls this module. Images are converted to floats a part at a
time, so that predicting a large dataset takes little memory.
"""

from collections.abc import Callable

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import Shape, row_by_row

Formula = Callable[..., Array]  # NumPy code on (n, pixels) images, which gets compiled
Predictor = Callable[[Pixels], Array]  # from images to their (n, outputs) logits
PIXELS_AT_ONCE = 2**21  # about as many pixels as fit in the CPU's cache
_PIXELS_PER_SMALL_BATCH = 2**14


def plain_predictor(logits: Callable[[Array], Array], shape: Shape) -> Predictor:
    """An uncompiled predictor, which calls the function `logits` on (n, height, width) floats."""
    return _in_parts(lambda pixels: logits(as_floats(pixels).reshape(-1, *shape)), shape)


def compiled_predictor(
    formula: Formula, preparation: Formula | None, shape: Shape, images_at_once: int
) -> Predictor:
    """A predictor that computes `formula(preparation(images))` in compiled code.

    `preparation` is an optional first step, such as deskewing. It is compiled separately, because
    it runs best on smaller batches. The formula's batches have up to `images_at_once` images.
    """
    logits = row_by_row(formula, min(images_at_once, _images_in_cache(shape)))
    if preparation is None:
        return logits
    prepare = compiled_per_pixel(preparation, shape)
    return _in_parts(lambda pixels: logits(prepare(pixels)), shape)


def compiled_per_pixel(formula: Formula, shape: Shape) -> Callable[..., Array]:
    """Compile a formula that computes many intermediate values for each pixel, such as deskewing.

    It is run on small batches, so that all those values fit in the CPU's cache.
    """
    return row_by_row(formula, max(1, _PIXELS_PER_SMALL_BATCH // (shape[0] * shape[1])))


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
