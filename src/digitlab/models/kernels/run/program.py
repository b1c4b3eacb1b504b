"""A formula, compiled for batches of one size. This is where the four stages are called in turn.

A *formula* is a Python function on arrays, and a *step* is one call of it on one batch. The
compiled code finds the caller's arrays through *feed records*, one for each input and result.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.core.machine import most_threads
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.runner import RUNNER_ARGUMENTS, build_runner
from digitlab.models.kernels.memory import (
    CACHE_LINE,
    FLOAT_SIZE,
    PANEL,
    THREAD_GAP,
    aligned_zeros,
    round_up,
)
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats
from digitlab.models.kernels.program_layout import BLOCK_ROWS, FeedRecord, size_of, struct_format
from digitlab.models.kernels.run.linking import template_for
from digitlab.models.kernels.schedule.listing import listing
from digitlab.models.kernels.schedule.scheduler import schedule
from digitlab.models.kernels.trace.nodes import ConvolutionNode
from digitlab.models.kernels.trace.tracer import Graph, Signature, trace

# An ndarray stores the pointer to its data right after Python's object header, and id(array) is the
# object's address. So the pointer is at id(array) + _POINTER_OFFSET. Computing that is much quicker
# than `array.ctypes.data`, which matters when a single image is predicted.
_POINTER_OFFSET = object.__basicsize__


class Program:
    """A compiled formula, with its own working memory. It serves one caller at a time.

    First `feed` it the arrays to read and to fill, and then `run` some of its steps.
    """

    def __init__(self, formula: Callable[..., Any], signature: Signature) -> None:
        """Trace the formula, get the table of kernels for it, and allocate the memory they use."""
        self.graph = graph = trace(formula, signature)  # the graph keeps the matrices alive
        if os.environ.get("DIGITLAB_DEBUG", "0") not in ("", "0"):
            title = f"{getattr(formula, '__qualname__', 'a formula')}, compiled"
            print(listing(title, graph, schedule(graph)), file=sys.stderr)
        self.most_threads = most_threads()
        inputs = len(signature.inputs) + bool(signature.numbers)  # all numbers are one input
        template = template_for(graph, inputs, self.most_threads)
        self.work, self.thread_choice = template.work, template.thread_choice

        scratch_size = _scratch_size(graph, signature)
        self._scratch = aligned_zeros(scratch_size * self.most_threads)
        self._buffers = aligned_zeros(template.buffers_size)

        feed_count = inputs + len(graph.results)
        self._feeds = aligned_zeros(feed_count * size_of(FeedRecord))
        feed_format = struct.Struct(struct_format(FeedRecord) * feed_count)
        self._write_feeds = partial(feed_format.pack_into, self._feeds.data, 0)

        matrices = [panels.view.buffer.address for panels in graph.matrices]
        self._table = template.linked(self._buffers.ctypes.data, self._feeds.ctypes.data, matrices)
        table = self._table.ctypes.data
        table_end = table + self._table.nbytes
        constant_arguments = table, table_end, self._scratch.ctypes.data, scratch_size
        runner = native.function(RUNNER_ARGUMENTS, build_runner)
        # Each thread calls run(first, stop, thread, threads, signals), to do its part of the steps
        # in range(first, stop). `signals` is the address of the counters that the threads share.
        self.run = partial(runner, *map(ctypes.c_int64, constant_arguments))

    def feed(self, inputs: list[Pixels], results: list[Array]) -> None:
        """Set the arrays that the next runs read and fill, by writing a feed record for each.

        The records hold only addresses, so the caller must keep the arrays alive during those runs.
        """
        words: list[float] = []
        for matrix, rows, full, threshold in inputs:
            if threshold > NO_THRESHOLD and matrix.itemsize == 1:
                # For bytes, an equivalent threshold on the raw values saves the division.
                full, threshold = 1, _highest_blank_level(full, threshold)
            values, chosen = id(matrix) + _POINTER_OFFSET, id(rows) + _POINTER_OFFSET
            size = matrix.itemsize
            words += FeedRecord(values, len(rows), chosen, len(matrix), size, full, threshold)
        for result in results:
            words += FeedRecord(id(result) + _POINTER_OFFSET, len(result))
        self._write_feeds(*words)


def _scratch_size(graph: Graph, signature: Signature) -> int:
    """The bytes of one thread's working memory, which the kernels use one after the other.

    It must be large enough for each of three uses: a block of rows of a matrix product, one row of
    any input, and the transformed tiles of any convolution.
    """
    floats = [BLOCK_ROWS * PANEL, *(spec.columns + PANEL for spec in signature.inputs)]
    tiles = [node.plan.scratch_size for node in graph.nodes if isinstance(node, ConvolutionNode)]
    return round_up(max([FLOAT_SIZE * max(floats), *tiles]), CACHE_LINE) + THREAD_GAP


@cache
def _highest_blank_level(full: float, threshold: float) -> float:
    """The largest byte b for which b / full is not above the threshold.

    For example, it is 127 for a `full` of 255 and a threshold of 0.5.
    """
    levels = np.arange(256, dtype=np.uint8)
    is_above = as_floats(Pixels(levels, levels, full, threshold))  # 1 or 0 for each level
    return float(255 - is_above.sum())
