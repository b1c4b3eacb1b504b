"""`Pixels`, the form in which learners get their images: some rows of a larger array, not copied.

The folds of a cross-validation thus share one array of bytes. Compiled code turns each row into
floats only when it reads it.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array

NO_THRESHOLD = -np.inf


class Pixels(NamedTuple):
    """The images `matrix[rows] / full`.

    `matrix` is of uint8 or float32, and has one row for each image. `rows` picks some of those
    images. `full` is the value of a pixel at full intensity, such as 255.
    """

    matrix: Array
    rows: Array
    full: float = 1.0
    threshold: float = NO_THRESHOLD  # if set, a divided pixel becomes 1 above it, and otherwise 0


def take(pixels: Pixels, positions: Array | slice) -> Pixels:
    """The images at these positions among `pixels`, without copying them."""
    return Pixels(pixels.matrix, pixels.rows[positions], pixels.full, pixels.threshold)


def as_floats(pixels: Pixels) -> Array:
    """A float32 copy of the images, divided and thresholded."""
    values: Array = pixels.matrix[pixels.rows] / np.float32(pixels.full)
    if pixels.threshold > NO_THRESHOLD:
        return (values > np.float32(pixels.threshold)).astype(np.float32)
    return values


def as_pixels(given: Pixels | Array) -> Pixels:
    """Convert an array or `Pixels` to the form that compiled code reads.

    In that form the matrix is contiguous, and is of uint8 or float32. Nothing is copied if it is in
    that form already. An input that is empty or does not have two axes is refused.
    """
    pixels = given if isinstance(given, Pixels) else Pixels(given, np.arange(len(given)))
    dtype = None if pixels.matrix.dtype.char == "B" else np.float32  # "B" is uint8
    matrix = np.ascontiguousarray(pixels.matrix, dtype)
    rows = np.ascontiguousarray(pixels.rows, np.intp)
    if matrix.ndim != 2 or rows.ndim != 1 or not (matrix.size and rows.size):
        raise DigitlabError(f"expected some rows of numbers, not {rows.shape} of {matrix.shape}.")
    if matrix is pixels.matrix and rows is pixels.rows:
        return pixels
    return Pixels(matrix, rows, pixels.full, pixels.threshold)
