"""Giving the temporary buffers their addresses, all within one block of memory."""

from collections import defaultdict

from digitlab.core.files import Array
from digitlab.models.kernels.memory import Buffer, aligned_zeros
from digitlab.models.kernels.schedule.kernels import Kernel


def allocate(kernels: list[Kernel], threads: int) -> Array:
    """Return the block. A buffer that no later kernel needs gives its place to one of its size."""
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
    block = aligned_zeros(end)
    start = block.ctypes.data
    for buffer, offset in offsets.items():
        buffer.address = start + offset
    return block
