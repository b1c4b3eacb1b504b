"""The compiled forms of `matrix`, `design` and `orthonormal`, which `vocabulary.py` defines."""

from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.gram_schmidt import build_gram_schmidt
from digitlab.models.kernels.memory import LANES, PANEL, Panels
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats, as_pixels, take
from digitlab.models.kernels.trace.arrays import (
    FLOAT,
    DesignMatrix,
    Matrix,
    Temporary,
    as_traced,
    matrix_shape,
)
from digitlab.models.kernels.trace.recording import ACTIVE

_ROWS_AT_ONCE = 8 * PANEL


def matrix(values: Any) -> Any:
    """Copy the values into a matrix that compiled code can use."""
    if ACTIVE.get():  # within a formula, each step makes it anew
        array = as_traced(values)
        return Temporary(array.read(), matrix_shape(array.shape), FLOAT)
    values = np.asarray(values)
    return Matrix(Panels.of(values.reshape(matrix_shape(values.shape))))


def design(pixels: Pixels) -> Any:
    """Store the design matrix and its transpose, so that products with either read it in order.

    Bytes stay bytes, and the product is divided by their full value afterwards.
    """
    pixels = as_pixels(pixels)
    binary = pixels.threshold > NO_THRESHOLD
    dtype, one = (np.uint8, 1.0) if binary else (pixels.matrix.dtype, pixels.full)
    count, columns = len(pixels.rows), 1 + pixels.matrix.shape[1]
    by_row, by_column = Panels(count, columns, dtype), Panels(columns, count, dtype)
    for top in range(0, count, _ROWS_AT_ONCE):
        part = take(pixels, slice(top, top + _ROWS_AT_ONCE))
        block = np.empty((len(part.rows), columns), dtype)
        block[:, 0] = one
        block[:, 1:] = as_floats(part) if binary else part.matrix[part.rows]
        by_row.write(block, top=top)
        by_column.write(block.T, first_panel=top // PANEL)
    return DesignMatrix(by_row, by_column, scale=1 / one)


def orthonormal(vectors: Array) -> Array:
    """Gram-Schmidt in float64. The generated code wants the vectors as columns, with padding."""
    count, length = vectors.shape
    columns, scratch = np.zeros((length, count + LANES)), np.empty(count + LANES)
    columns[:, :count] = vectors.T
    native.function(4, build_gram_schmidt)(columns.ctypes.data, length, count, scratch.ctypes.data)
    return columns[:, :count].T
