"""Deciding where in memory each buffer lies, after the kernels have been scheduled.

A compiled program's data lies in numbered *regions*. One region holds all the temporary buffers.
One holds the *feeds*, which are the records that point to the caller's input and output arrays.
Each matrix that lasts from step to step, such as a layer's weights, is a region of its own.

The regions' real addresses are not known yet. So an address is written as a *placeholder* for its
region, plus an offset in that region. `run/linking.py` later puts in the real addresses.
"""

from collections import defaultdict

from digitlab.models.kernels.memory import Buffer, BufferView, Panels
from digitlab.models.kernels.schedule.kernels import Kernel

TEMPORARIES, FEEDS, FIRST_MATRIX = range(3)  # the numbers of the regions
OFFSET_BITS = 40  # the low bits of a placeholder, which are left free for an offset


def placeholder(region: int) -> int:
    """The number that stands for a region's address until the real address is known.

    It is negative. No other number in a program's table is negative, so the linker can find the
    placeholders by their sign.
    """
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

    After the last kernel that uses a buffer, the buffer's memory is free for a later buffer of the
    same size. A per-thread buffer takes its size once for each of the `threads`, and never shares
    memory with another buffer.
    """
    # The buffers of each kernel. A dict drops duplicates, and unlike a set it keeps their order.
    used = [dict.fromkeys(kernel.temporary_buffers()) for kernel in kernels]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)  # for each size, the offsets of free memory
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
