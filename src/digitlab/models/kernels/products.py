"""Matrix products, dense and sparse. Each output is summed in index order, unlike in BLAS."""

import math
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inlined, inner, kernel
from digitlab.models.kernels.lanes import AVX512, NARROW, WIDE, load, multiply_add, store, zeros
from digitlab.models.kernels.team import Member, my_share, team_size, together

# Five rows of sums must fit in the registers.
_TILE = WIDE if AVX512 else NARROW


class SparseRows(NamedTuple):
    """Row i has `counts[i]` entries: `values[i, :count]`, in the columns `places[i, :count]`."""

    counts: Array
    places: Array
    values: Array


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(*shape: int, dtype: Any = np.float32) -> Array:
    """Zeros that start on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % 64)


def sparse_rows(teams: int, rows: int, columns: int) -> SparseRows:
    """Room for one sparse matrix per thread, stacked."""
    shape = teams * rows, round_up(columns, 2 * NARROW) + NARROW  # odd in cache lines
    return SparseRows(
        aligned_zeros(shape[0], dtype=np.int32),
        aligned_zeros(*shape, dtype=np.uint32),
        aligned_zeros(*shape),
    )


@inlined
def _product_strip(a: Array, b: Array, out: Array, column: int, width: int) -> None:
    rows, depth = a.shape
    tiled = rows - rows % 5
    for i in range(0, tiled, 5):
        sum0 = sum1 = sum2 = sum3 = sum4 = zeros(width)
        for k in range(depth):
            lanes = load(b, k, column, width)
            sum0 = multiply_add(a[np.uintp(i), k], lanes, sum0)
            sum1 = multiply_add(a[np.uintp(i + 1), k], lanes, sum1)
            sum2 = multiply_add(a[np.uintp(i + 2), k], lanes, sum2)
            sum3 = multiply_add(a[np.uintp(i + 3), k], lanes, sum3)
            sum4 = multiply_add(a[np.uintp(i + 4), k], lanes, sum4)
        store(out, i, column, sum0)
        store(out, i + 1, column, sum1)
        store(out, i + 2, column, sum2)
        store(out, i + 3, column, sum3)
        store(out, i + 4, column, sum4)
    for i in range(tiled, rows):
        sum0 = zeros(width)
        for k in range(depth):
            sum0 = multiply_add(a[np.uintp(i), k], load(b, k, column, width), sum0)
        store(out, i, column, sum0)


@inner
def product(a: Array, b: Array, out: Array) -> None:
    """out = a @ b, where b has a multiple of 16 columns. Only `a` may be a transposed view."""
    columns = b.shape[1]
    tiled = columns - columns % _TILE
    for column in range(0, tiled, _TILE):
        _product_strip(a, b, out, column, _TILE)
    for column in range(tiled, columns, NARROW):
        _product_strip(a, b, out, column, NARROW)


@inlined
def _sparse_strip(a: SparseRows, first: int, b: Array, out: Array, width: int) -> None:
    for i in range(len(out)):
        row, sums = np.uintp(first + i), zeros(width)
        for entry in range(a.counts[row]):
            sums = multiply_add(a.values[row, entry], load(b, a.places[row, entry], 0, width), sums)
        store(out, i, 0, sums)


@inlined
def sparse_product(a: SparseRows, first: int, b: Array, out: Array) -> None:
    """out = a[first : first + len(out)] @ b, where b has 16 or 64 columns."""
    if b.shape[1] == WIDE:
        _sparse_strip(a, first, b, out, WIDE)
    else:
        _sparse_strip(a, first, b, out, NARROW)


@inlined
def _add_outer_strip(
    a: SparseRows, row: int, b: Array, rate: float, first_rate: float, out: Array, width: int
) -> None:
    lanes = load(b, 0, 0, width)
    store(out, 0, 0, multiply_add(first_rate, lanes, load(out, 0, 0, width)))
    lanes = rate * lanes
    for entry in range(1, a.counts[row]):
        place, value = a.places[row, entry], a.values[row, entry]
        store(out, place, 0, multiply_add(value, lanes, load(out, place, 0, width)))


@inlined
def add_outer_product(
    a: SparseRows, row: int, b: Array, rate: float, first_rate: float, out: Array
) -> None:
    """out += rate * outer(a[row], b[0]). a[row, 0] is the constant 1; it gets `first_rate`."""
    if b.shape[1] == WIDE:
        _add_outer_strip(a, row, b, rate, first_rate, out, WIDE)
    else:
        _add_outer_strip(a, row, b, rate, first_rate, out, NARROW)


@kernel
def _matmul(member: Member, a: Array, b: Array, out: Array, transposed: bool) -> None:
    left = a[:, :].T if transposed else a[:, :]
    first, last = my_share(member, len(out))
    product(left[first:last, :], b[:, :], out[first:last, :])


def matmul(a: Array, b: Array, transposed: bool = False) -> Array:
    """a @ b, or a.T @ b, in float32 and with the same bits on any number of cores."""
    columns = b.shape[1]
    if columns % NARROW:
        b = np.pad(b, ((0, 0), (0, -columns % NARROW)))
    a, b = np.ascontiguousarray(a, np.float32), np.ascontiguousarray(b, np.float32)
    out = np.empty((a.shape[transposed], b.shape[1]), np.float32)
    together(team_size(a.size * columns, 1e7), _matmul, a, b, out, transposed)
    return out[:, :columns]
