"""How the compiler stores matrices. All sizes, offsets and strides are in bytes.

A *buffer* is a piece of memory, and a *view* says where in a buffer a matrix's cells are. Kernels
work on a *panel* of 64 columns at a time, and within it on a *vector* of 16. So a row is padded to
whole vectors. What the padding holds is arbitrary, and never reaches a result.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array

Shape = tuple[int, int]
LANES = 16  # the floats in a vector, on every CPU
PANEL = 64  # the columns of a panel
FLOAT_SIZE = 4
ENTRY_SIZE, COUNT_SIZE = 8, 4  # see SparseView
CACHE_LINE = 64
# Left after a thread's own memory. A CPU reads ahead, and would take the next thread's cache lines.
THREAD_GAP = 4096


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(size: int) -> Array:
    """An array of `size` zero bytes that starts on a cache line.

    It has spare room after its end, so that a kernel may read a whole panel there.
    """
    raw = np.zeros(size + 2 * FLOAT_SIZE * PANEL, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size]


@dataclass(eq=False, slots=True)
class Buffer:
    """A piece of memory. A temporary one lasts for a part of a step, and gets its address later."""

    size: int
    address: int = 0
    temporary: bool = True
    per_thread: bool = False  # whether each thread has a copy of its own, one after the other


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
            stride |= CACHE_LINE  # an odd number of lines spreads a column over the whole cache
        return cls(Buffer(round_up(rows, LANES) * stride), (rows, columns), stride)

    @classmethod
    def new_in_panels(cls, rows: int, columns: int) -> "BufferView":
        """A temporary matrix that is stored panel by panel."""
        panels, height, width = _panel_sizes(rows, columns)
        panel_stride = FLOAT_SIZE * height * width
        return cls(Buffer(panels * panel_stride), (rows, columns), FLOAT_SIZE * width, panel_stride)

    @property
    def has_whole_rows(self) -> bool:
        """Whether each row lies in one piece."""
        return self.shape[1] <= PANEL or self.panel_stride == FLOAT_SIZE * PANEL

    def broadcast(self) -> "BufferView":
        """The view, with a row stride of 0 if it has one row, so that any row reads that one."""
        return self if self.shape[0] > 1 else self._replace(row_stride=0)

    def columns(self, start: int, count: int) -> "BufferView":
        """A view of `count` columns from `start` on. This view must have whole rows."""
        offset = self.offset + FLOAT_SIZE * start
        return BufferView(self.buffer, (self.shape[0], count), self.row_stride, offset=offset)


class SparseView(NamedTuple):
    """A matrix of which only the nonzero cells are listed, row by row."""

    entries: BufferView  # each is a column's number as int32, and then its value as float32
    counts: BufferView  # a single row, with the number of each row's entries as int32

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
        """Copy values into the matrix, with their first cell in row `top` of this panel."""
        for panel, left in enumerate(range(0, values.shape[1], PANEL), first_panel):
            part = values[:, left : left + PANEL]
            self.cells[panel, top : top + len(part), : part.shape[1]] = part

    def read(self) -> Array:
        """A copy of the matrix as a plain array."""
        rows, columns = self.shape
        return np.hstack(list(self.cells[:, :rows]))[:, :columns]


def _panel_sizes(rows: int, columns: int) -> tuple[int, int, int]:
    """How many panels a matrix has, and their padded height and width."""
    return -(-columns // PANEL), round_up(rows, LANES), min(PANEL, round_up(columns, LANES))
