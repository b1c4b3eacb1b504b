"""A learner's examples: chosen rows of a shared array, converted only as they are read."""

from typing import NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array

NO_THRESHOLD = -np.inf


class Pixels(NamedTuple):
    """`matrix[rows] / full`, of uint8 or float32."""

    matrix: Array
    rows: Array
    full: float = 1.0
    threshold: float = NO_THRESHOLD  # if there is one, a pixel is 1 above it and 0 otherwise


def take(pixels: Pixels, positions: Array | slice) -> Pixels:
    return Pixels(pixels.matrix, pixels.rows[positions], *pixels[2:])


def as_floats(pixels: Pixels) -> Array:
    """A float32 copy of the chosen rows."""
    values: Array = pixels.matrix[pixels.rows] / np.float32(pixels.full)
    if pixels.threshold > NO_THRESHOLD:
        return (values > np.float32(pixels.threshold)).astype(np.float32)
    return values


def as_pixels(given: Pixels | Array) -> Pixels:
    """In the one layout that kernels read."""
    pixels = given if isinstance(given, Pixels) else Pixels(given, np.arange(len(given)))
    matrix = np.ascontiguousarray(pixels.matrix, None if pixels.matrix.dtype.char == "B" else "f4")
    rows = np.ascontiguousarray(pixels.rows, np.intp)
    if matrix.ndim != 2 or rows.ndim != 1 or not (matrix.size and rows.size):
        raise DigitlabError(f"expected some rows of numbers, not {rows.shape} of {matrix.shape}.")
    return (
        pixels if matrix is pixels[0] and rows is pixels[1] else Pixels(matrix, rows, *pixels[2:])
    )
