"""Deciding where in memory each buffer lies, after the kernels have been scheduled.

A program's data lies in *regions*: one block for all temporary buffers, one for the feed records,
and one for each matrix. Until `run/linking.py` knows where they are, an address is a placeholder
for its region, plus an offset.
"""

from collections import defaultdict

from digitlab.models.kernels.memory import Buffer, BufferView, Panels
from digitlab.models.kernels.schedule.kernels import Kernel

TEMPORARIES, FEEDS, FIRST_MATRIX = range(3)
OFFSET_BITS = 40


def placeholder(region: int) -> int:
    """The stand-in for a region's address. It is negative, which no other word of a table is."""
    return (-1 - region) << OFFSET_BITS


def matrix_views(matrices: list[Panels]) -> dict[Panels, BufferView]:
    """A view of each lasting matrix, with a placeholder for its address."""
    views = {}
    for region, panels in enumerate(matrices, FIRST_MATRIX):
        buffer = Buffer(panels.view.buffer.size, placeholder(region), temporary=False)
        views[panels] = panels.view._replace(buffer=buffer)
    return views


def allocate(kernels: list[Kernel], threads: int) -> int:
    """Give each temporary buffer its address, and return the bytes that they take together.

    A buffer that no later kernel needs leaves its memory to a new one of the same size.
    """
    used = [dict.fromkeys(kernel.temporary_buffers()) for kernel in kernels]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)  # offsets, by size
    end = 0
    for index, buffers in enumerate(used):
        for buffer in buffers:
            if buffer in offsets:
                continue
            if free[buffer.size] and not buffer.per_thread:
                offsets[buffer] = free[buffer.size].pop()
            else:
                offsets[buffer] = end
                end += buffer.size * (threads if buffer.per_thread else 1)
        for buffer in buffers:
            if last_use[buffer] == index and not buffer.per_thread:
                free[buffer.size].append(offsets[buffer])
    for buffer, offset in offsets.items():
        buffer.address = placeholder(TEMPORARIES) + offset
    return end
