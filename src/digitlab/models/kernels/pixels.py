"""Images as kernels see them: chosen rows of a shared array, converted only as they are read."""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inlined, inner
from digitlab.models.kernels.lanes import (
    AVX512,
    NARROW,
    WIDE,
    above,
    append_nonzero,
    load,
    lowest_bit,
    nonzero_bits,
    prefetch,
    store,
)
from digitlab.models.kernels.products import SparseRows

# A row of values starts at this column. The column before it holds the 1 that multiplies a bias.
START = NARROW
NO_THRESHOLD = -np.inf


def _read_only(array: Array) -> Array:
    """numba would compile a kernel once for writable arrays and once for read-only ones."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


_NO_BYTES, _NO_FLOATS = (_read_only(np.empty((0, 0), kind)) for kind in (np.uint8, np.float32))


class Pixels(NamedTuple):
    """Rows `rows` of `bytes / full` or of `floats`: one is empty, so kernels compile only once."""

    bytes: Array
    floats: Array
    rows: Array
    full: float
    threshold: float  # if there is one, a pixel reads as 1 above it and as 0 otherwise


def pixels_of(matrix: Array, rows: Array, full: float = 1.0) -> Pixels:
    """Wrap a C-ordered uint8 or float32 matrix without copying it."""
    if matrix.itemsize == 1:
        return Pixels(_read_only(matrix), _NO_FLOATS, rows, full, NO_THRESHOLD)
    return Pixels(_NO_BYTES, _read_only(matrix), rows, full, NO_THRESHOLD)


def take(pixels: Pixels, positions: Array | slice) -> Pixels:
    return pixels._replace(rows=np.ascontiguousarray(pixels.rows[positions]))


def source(pixels: Pixels) -> Array:
    return pixels.bytes if len(pixels.bytes) else pixels.floats


def binarized(pixels: Pixels, threshold: float | None) -> Pixels:
    return pixels if threshold is None else pixels._replace(threshold=float(threshold))


def as_floats(pixels: Pixels) -> Array:
    """A float32 copy of the chosen rows."""
    values: Array = source(pixels)[pixels.rows] / np.float32(pixels.full)
    if pixels.threshold > NO_THRESHOLD:
        return (values > np.float32(pixels.threshold)).astype(np.float32)
    return values


def mostly_blank(pixels: Pixels) -> bool:
    """Whether skipping zeros pays. Both ways give the same bits."""
    sample = source(pixels)[pixels.rows[:: 1 + len(pixels.rows) // 32]]
    lit = sample > pixels.threshold * pixels.full if pixels.threshold > NO_THRESHOLD else sample
    return bool(np.count_nonzero(lit) < 0.4 * sample.size)


@inlined
def _convert(matrix: Array, position: int, pixels: Pixels, out: Array, to: int) -> None:
    row, soon = pixels.rows[position], pixels.rows[min(position + 3, len(pixels.rows) - 1)]
    count, full, threshold = matrix.shape[1], np.float32(pixels.full), np.float32(pixels.threshold)
    whole = count - count % NARROW
    for column in range(0, whole, NARROW):
        prefetch(matrix, soon, column)  # shuffled rows come from all over the memory
        values = load(matrix, row, column, NARROW)
        if full != 1:
            values = values / full
        if threshold > NO_THRESHOLD:
            values = above(values, threshold)
        store(out, to, START + column, values)
    for column in range(whole, count):
        value = np.float32(matrix[row, column]) / full
        out[to, START + column] = (
            np.float32(value > threshold) if threshold > NO_THRESHOLD else value
        )


@inlined
def read_image(pixels: Pixels, position: int, out: Array, to: int) -> None:
    """Write one image into out[to, START:], as floats."""
    if len(pixels.bytes):
        _convert(pixels.bytes, position, pixels, out, to)
    else:
        _convert(pixels.floats, position, pixels, out, to)


@inner
def list_lit_pixels(images: Array, row: int, count: int, lit: SparseRows, to: int) -> None:
    """List the constant 1, then the non-zero pixels of images[row], in row `to` of `lit`."""
    places, values = lit.places[to], lit.values[to]
    places[0], values[0] = 0, 1
    found = 1
    for column in range(0, count, NARROW if AVX512 else WIDE):
        if AVX512:  # which has an instruction for just this
            lanes = load(images, row, START + column, NARROW)
            found = append_nonzero(lanes, 1 + column, places, values, found)
            continue
        bits = nonzero_bits(load(images, row, START + column, WIDE))
        while bits:
            pixel = np.uintp(column + lowest_bit(bits))
            places[np.uintp(found)] = 1 + pixel
            values[np.uintp(found)] = images[row, START:][pixel]
            found += 1
            bits &= bits - 1
    lit.counts[to] = found


@inner
def transpose_sparse(
    matrix: SparseRows, first: int, rows: int, out: SparseRows, out_first: int, columns: int
) -> None:
    """out[out_first : out_first + columns] = matrix[first : first + rows].T"""
    for column in range(columns):
        out.counts[out_first + column] = 0
    for row in range(rows):
        places, values = matrix.places[first + row], matrix.values[first + row]
        for entry in range(matrix.counts[first + row]):
            column_row = np.uintp(out_first + places[entry])
            slot = np.uint32(out.counts[column_row])
            out.places[column_row, slot] = row
            out.values[column_row, slot] = values[entry]
            out.counts[column_row] = slot + 1
