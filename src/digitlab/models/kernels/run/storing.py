"""The compiled forms of `matrix`, `design` and `orthonormal`, which `vocabulary.py` defines."""

from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.gram_schmidt import GRAM_SCHMIDT_ARGUMENTS, build_gram_schmidt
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
    """Copy the values into a matrix that compiled code can use.

    Normally the matrix lasts from step to step, as weights do. But if this is called while a
    formula is being traced, the result is a temporary array, which each step makes anew.
    """
    if ACTIVE.get():  # a formula is being traced
        array = as_traced(values)
        return Temporary(array.read(), matrix_shape(array.shape), FLOAT)
    values = np.asarray(values)
    return Matrix(Panels.of(values.reshape(matrix_shape(values.shape))))


def design(pixels: Pixels) -> Any:
    """The design matrix of a linear model: a row for each image, with a 1 before its pixels.

    The matrix and its transpose are both stored, so that a product with either reads memory in
    order. The pixels are stored without dividing them by `pixels.full`, so bytes stay bytes. The
    column of ones therefore holds `pixels.full` too, and each product is scaled down afterwards.
    Pixels that have a threshold are stored as bytes of 0 and 1, and need no scaling.
    """
    pixels = as_pixels(pixels)
    binary = pixels.threshold > NO_THRESHOLD
    dtype, stored_one = (np.uint8, 1.0) if binary else (pixels.matrix.dtype, pixels.full)
    count, columns = len(pixels.rows), 1 + pixels.matrix.shape[1]
    by_row, by_column = Panels(count, columns, dtype), Panels(columns, count, dtype)
    for top in range(0, count, _ROWS_AT_ONCE):
        part = take(pixels, slice(top, top + _ROWS_AT_ONCE))
        block = np.empty((len(part.rows), columns), dtype)
        block[:, 0] = stored_one
        block[:, 1:] = as_floats(part) if binary else part.matrix[part.rows]
        by_row.write(block, top=top)
        by_column.write(block.T, first_panel=top // PANEL)
    return DesignMatrix(by_row, by_column, scale=1 / stored_one)


def orthonormal(vectors: Array) -> Array:
    """Make the rows of `vectors` orthonormal, by Gram-Schmidt in float64.

    The generated code works on columns, and needs `LANES` numbers of padding after each row. So the
    vectors are copied into a transposed, padded array.
    """
    count, length = vectors.shape
    columns, scratch = np.zeros((length, count + LANES)), np.empty(count + LANES)
    columns[:, :count] = vectors.T
    gram_schmidt = native.function(GRAM_SCHMIDT_ARGUMENTS, build_gram_schmidt)
    gram_schmidt(columns.ctypes.data, length, count, scratch.ctypes.data)
    return columns[:, :count].T
