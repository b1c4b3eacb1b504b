"""How the compiler stores matrices. All sizes, offsets and strides are in bytes.

A *buffer* is a piece of memory, and a *view* says where in a buffer a matrix's cells are. A *step*
is one run of the compiled code on one batch.

The compiled code works on a *panel* of 64 columns at a time. Within a panel it works on a *vector*
of 16 floats at a time, so each row is padded to whole vectors. The padding may hold any values, and
they never reach a result.

A matrix is stored either row by row, or panel by panel. Panel by panel means that all the rows of
the first 64 columns come first, then all the rows of the next 64, and so on.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array

Shape = tuple[int, int]
LANES = 16  # the floats in a vector, on every CPU
PANEL = 64  # the columns of a panel
FLOAT_SIZE = 4  # the bytes of a float32
ENTRY_SIZE, COUNT_SIZE = 8, 4  # the bytes of one entry and of one count in a `SparseView`
CACHE_LINE = 64
# The bytes left unused after each thread's own memory. A CPU prefetches beyond what it reads, and
# without a gap it would take cache lines away from the next thread.
THREAD_GAP = 4096


def ceil_div(count: int, size: int) -> int:
    """count / size, rounded up to a whole number."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    """The smallest multiple of `multiple` that is at least `count`."""
    return ceil_div(count, multiple) * multiple


def aligned_zeros(size: int) -> Array:
    """An array of `size` zero bytes that starts on a cache line.

    It has spare room after its end, so that a kernel may read a whole panel there.
    """
    raw = np.zeros(size + 2 * FLOAT_SIZE * PANEL, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE  # the distance to the next cache line
    return raw[start : start + size]


@dataclass(eq=False, slots=True)
class Buffer:
    """A piece of memory.

    A temporary buffer lasts for only a part of a step. Its address is 0 until `allocate` in
    `schedule/allocation.py` gives it one.
    """

    size: int
    address: int = 0
    temporary: bool = True
    per_thread: bool = False  # whether each thread has its own copy. The copies are adjacent


class BufferView(NamedTuple):
    """Where a matrix lies in a buffer.

    Cell (i, j) is at offset + i * row_stride + j // 64 * panel_stride + j % 64 * 4.
    """

    buffer: Buffer
    shape: Shape
    row_stride: int
    panel_stride: int = FLOAT_SIZE * PANEL
    offset: int = 0

    @classmethod
    def new(cls, rows: int, columns: int, item_size: int = FLOAT_SIZE) -> "BufferView":
        """A temporary matrix that is stored row by row."""
        stride = round_up(columns * item_size, CACHE_LINE)
        if stride > 2 * CACHE_LINE:
            # Round up to an odd number of cache lines. With an even number, the cells of a column
            # would fall into fewer sets of the cache, and evict each other.
            stride |= CACHE_LINE
        return cls(Buffer(round_up(rows, LANES) * stride), (rows, columns), stride)

    @classmethod
    def new_in_panels(cls, rows: int, columns: int) -> "BufferView":
        """A temporary matrix that is stored panel by panel."""
        panels, height, width = _panel_sizes(rows, columns)
        panel_stride = FLOAT_SIZE * height * width
        return cls(Buffer(panels * panel_stride), (rows, columns), FLOAT_SIZE * width, panel_stride)

    @property
    def has_whole_rows(self) -> bool:
        """Whether each row is contiguous in memory, and not split among separate panels."""
        return self.shape[1] <= PANEL or self.panel_stride == FLOAT_SIZE * PANEL

    def broadcast(self) -> "BufferView":
        """This view, prepared for broadcasting over rows.

        A view of one row gets a row stride of 0, so that every row number reads that same row. Any
        other view is returned unchanged.
        """
        return self if self.shape[0] > 1 else self._replace(row_stride=0)

    def columns(self, start: int, count: int) -> "BufferView":
        """A view of `count` columns from `start` on. This view's rows must be contiguous."""
        offset = self.offset + FLOAT_SIZE * start
        return BufferView(self.buffer, (self.shape[0], count), self.row_stride, offset=offset)


class SparseView(NamedTuple):
    """A matrix of which only the nonzero cells are listed, row by row."""

    entries: BufferView  # for each nonzero cell, its column as int32 and its value as float32
    counts: BufferView  # a single row of int32, which says how many entries each row has

    @classmethod
    def new(cls, rows: int, columns: int) -> "SparseView":
        """A temporary sparse matrix.

        Entries are written a vector at a time, so each row has room for one vector more.
        """
        counts = BufferView(Buffer(round_up(COUNT_SIZE * rows, CACHE_LINE)), (1, rows), 0)
        return cls(BufferView.new(rows, columns + LANES, ENTRY_SIZE), counts)


class Panels:
    """The memory of a matrix that outlasts a step, such as weights.

    It is stored panel by panel, so that the columns that one thread computes lie together.
    """

    def __init__(self, rows: int, columns: int, dtype: Any = np.float32) -> None:
        self.shape = rows, columns
        sizes = _panel_sizes(rows, columns)
        memory = aligned_zeros(math.prod(sizes) * np.dtype(dtype).itemsize)
        self.cells = memory.view(dtype).reshape(sizes)
        panel_stride, row_stride, _ = self.cells.strides
        buffer = Buffer(len(memory), memory.ctypes.data, temporary=False)
        self.view = BufferView(buffer, self.shape, row_stride, panel_stride)

    @classmethod
    def of(cls, values: Array) -> "Panels":
        """A new matrix with a copy of these values."""
        panels = cls(*values.shape)
        panels.write(values)
        return panels

    def write(self, values: Array, top: int = 0, first_panel: int = 0) -> None:
        """Copy `values` into the matrix, starting in row `top` and in panel `first_panel`."""
        for panel, left in enumerate(range(0, values.shape[1], PANEL), first_panel):
            part = values[:, left : left + PANEL]
            self.cells[panel, top : top + len(part), : part.shape[1]] = part

    def read(self) -> Array:
        """A copy of the matrix as a plain array."""
        rows, columns = self.shape
        return np.hstack(list(self.cells[:, :rows]))[:, :columns]


def _panel_sizes(rows: int, columns: int) -> tuple[int, int, int]:
    """How many panels a matrix has, and their padded height and width."""
    height, width = round_up(rows, LANES), min(PANEL, round_up(columns, LANES))
    return ceil_div(columns, PANEL), height, width
