"""How matrices lie in memory. All offsets and pitches are in bytes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.native import LANES, STRIP


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(size: int) -> Array:
    """Bytes that start on a cache line. A read of whole lanes may pass their end."""
    raw = np.zeros(size + 8 * STRIP, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


@dataclass(eq=False)
class Room:
    """Memory for a part of a step, or for good if it has an address from the start."""

    size: int
    address: int = 0
    each_thread: int = 0  # its size, if every thread has a copy of its own


class Place(NamedTuple):
    room: Room
    offset: int = 0
    row: int = 0  # from one row to the next
    step: int = 4 * STRIP  # from one strip to the next; in a left factor, one column

    @classmethod
    def new(cls, rows: int, columns: int, itemsize: int = 4) -> "Place":
        """Plain rows. An odd number of cache lines each spreads a column over the whole cache."""
        pitch = round_up(columns * itemsize, 64)
        pitch |= 64 * (pitch > 128)
        return cls(Room(round_up(rows, LANES) * pitch), 0, pitch)


NOWHERE = Place(Room(0))


class Strips:
    """A matrix cut into strips of 64 columns, so that a thread's share is all in one piece."""

    def __init__(self, rows: int, columns: int, dtype: Any = np.float32) -> None:
        self.shape, width = (rows, columns), min(STRIP, round_up(columns, LANES))
        size = -(-columns // STRIP), round_up(rows, LANES), width
        self.cells = aligned_zeros(math.prod(size) * np.dtype(dtype).itemsize)
        self.cells = self.cells.view(dtype).reshape(size)
        step, row, _ = self.cells.strides
        self.place = Place(Room(0, self.cells.ctypes.data), 0, row, step)

    @classmethod
    def of(cls, values: Any) -> "Strips":
        values = np.atleast_2d(values)
        strips = cls(*values.shape)
        strips.write(0, values)
        return strips

    def write(self, top: int, values: Array, first_strip: int = 0) -> None:
        for strip, left in enumerate(range(0, values.shape[1], STRIP), first_strip):
            part = values[:, left : left + STRIP]
            self.cells[strip, top : top + len(part), : part.shape[1]] = part

    def read(self) -> Array:
        rows, columns = self.shape
        return np.hstack(list(self.cells[:, :rows]))[:, :columns]

    def checksum(self) -> object:
        """Of a small part: enough to tell one draw of random numbers from another."""
        return self.cells[0, :256].tobytes()
