"""Working out the shape of images that are stored unrolled, as rows or columns of a matrix.

Images are taken to be square unless the `shape` hint says otherwise. Where they cannot be, the
pixels suggest a shape for the error message.
"""

import math

import numpy as np

from digitlab.core.files import Array
from digitlab.readers.hints import Hints

_USUAL_PIXELS = 64, 256, 400, 784, 1024


def spare_columns(columns: int, hints: Hints) -> int:
    """Count the columns left over, for labels and the like, if each row holds one image."""
    return columns - (math.prod(hints.shape) if hints.shape else math.isqrt(columns) ** 2)


def images_are_columns(rows: int, columns: int, hints: Hints, only_pixels: bool = False) -> bool:
    """Whether a matrix of this size holds an image in each column, rather than in each row.

    Set `only_pixels` if the labels are known to be elsewhere.
    """
    sizes = [math.prod(hints.shape)] if hints.shape else _USUAL_PIXELS
    if columns in sizes or not (rows in sizes or rows - 1 in sizes):
        return False
    # Beside an image in a row there may be a label, a number and a margin, or one-hot labels.
    row_fits = not only_pixels and spare_columns(columns, hints) in (0, 1, 2, 3, 10)
    # But 784 x 10,000 is more likely many small images than a few of 100 x 100.
    is_plausible = columns < 65**2 or bool(hints.shape)
    return not (row_fits and is_plausible)


def likely_width(images: Array) -> int:
    """Guess the width of images from their pixels, which are unrolled into a row each.

    Apart from its close neighbours, a pixel is most like the one below it, one width further on.
    """
    sample = np.nan_to_num(images[:100].astype(float))

    def mean_difference(lag: int) -> float:
        return float(np.abs(sample[:, lag:] - sample[:, :-lag]).mean())

    lags = range(4, min(sample.shape[1] // 2, 1024) + 1)
    return min(lags, key=mean_difference, default=1)


def likely_shape(images: Array, hints: Hints) -> str:
    """Suggest a value for the `shape` hint, from rows of an image and at most a label each."""
    width = likely_width(images)
    height, spare = divmod(images.shape[1], width)
    shape = [width, height] if hints.orientation == "columns" else [height, width]
    return str(shape) if spare < 2 < width else "their [height, width]"
