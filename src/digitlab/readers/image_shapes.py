"""Working out the shape of images that are stored unrolled, as rows or columns of a matrix.

Images are taken to be square unless the `shape` hint says otherwise. If the number of pixels does
not fit, a shape is guessed from the pixels' values, and the error message suggests it.
"""

import math

import numpy as np

from digitlab.core.files import Array
from digitlab.readers.hints import Hints

_USUAL_PIXELS = 64, 256, 400, 784, 1024
_IMPLAUSIBLE_SIDE = 65  # without a hint, images are expected to be smaller than this
_MIN_WIDTH, _MAX_WIDTH = 4, 1024  # the widths that `likely_width` tries


def spare_columns(columns: int, hints: Hints) -> int:
    """Count the columns that are left over if each row holds one image.

    Without a `shape` hint, the image is the largest square that fits. So 785 columns hold 28 x 28
    pixels and one spare column, which may be the label.
    """
    return columns - (math.prod(hints.shape) if hints.shape else math.isqrt(columns) ** 2)


def images_are_columns(rows: int, columns: int, hints: Hints, only_pixels: bool = False) -> bool:
    """Whether a matrix of this size holds an image in each column, rather than in each row.

    That requires the number of rows to be a usual number of pixels, such as 784, or one more for a
    label. If both readings are possible, an image in each row is preferred. Set `only_pixels` if
    the matrix is known to hold no labels.
    """
    sizes = [math.prod(hints.shape)] if hints.shape else _USUAL_PIXELS
    if columns in sizes or not (rows in sizes or rows - 1 in sizes):
        return False
    # Besides its pixels, a row may have up to three columns (a label, a row number and an empty
    # one), or ten columns of one-hot labels.
    row_fits = not only_pixels and spare_columns(columns, hints) in (0, 1, 2, 3, 10)
    # But 784 x 10,000 is more likely many small images than a few of 100 x 100.
    is_plausible = columns < _IMPLAUSIBLE_SIDE**2 or bool(hints.shape)
    return not (row_fits and is_plausible)


def likely_width(images: Array) -> int:
    """Guess the width of images from their pixels, which are unrolled into a row each.

    A pixel usually resembles the pixel below it, which comes exactly one width later in the row. So
    the width is the lag at which pixels differ least. The shortest lags are not tried, because a
    pixel also resembles its neighbours to the left and right.
    """
    sample = np.nan_to_num(images[:100].astype(float))

    def mean_difference(lag: int) -> float:
        return float(np.abs(sample[:, lag:] - sample[:, :-lag]).mean())

    lags = range(_MIN_WIDTH, min(sample.shape[1] // 2, _MAX_WIDTH) + 1)
    return min(lags, key=mean_difference, default=1)


def likely_shape(images: Array, hints: Hints) -> str:
    """Guess the `shape` hint for an error message, as text such as "[28, 20]".

    Each row of `images` holds one unrolled image, and perhaps a label. If no width fits, the text
    just asks for the height and the width.
    """
    width = likely_width(images)
    height, spare = divmod(images.shape[1], width)
    shape = [width, height] if hints.orientation == "columns" else [height, width]
    fits = spare <= 1 and width > 2
    return str(shape) if fits else "their [height, width]"
