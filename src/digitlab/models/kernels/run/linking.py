"""Scheduling and encoding a graph once, for all the programs that have its structure.

Each fit has new matrices, but its graph is often that of an earlier fit. So a table is first
written with placeholders for the addresses of data, and each program fills in a copy of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.program_layout import FeedRecord, size_of
from digitlab.models.kernels.run.encoding import encode
from digitlab.models.kernels.run.thread_choice import ThreadChoice
from digitlab.models.kernels.schedule.allocation import FEEDS, OFFSET_BITS, allocate, placeholder
from digitlab.models.kernels.schedule.scheduler import schedule
from digitlab.models.kernels.trace.tracer import Graph

_MOST_TEMPLATES = 256


class Template(NamedTuple):
    """A program's table before the addresses of its data are known, and what it needs to run."""

    table: Array  # of words, among which the negative ones are placeholders
    buffers_size: int
    work: float  # the multiply-adds of one step, roughly
    thread_choice: ThreadChoice

    def linked(self, buffers: int, feeds: int, matrices: Sequence[int]) -> Array:
        """A copy of the table, with these addresses in place of its placeholders."""
        table, starts = self.table.copy(), np.array([buffers, feeds, *matrices])
        is_placeholder = table < 0
        regions, offsets = np.divmod(table[is_placeholder], 1 << OFFSET_BITS)
        table[is_placeholder] = starts[-1 - regions] + offsets
        return table


_templates: dict[object, Template] = {}


def template_for(graph: Graph, inputs: int, threads: int) -> Template:
    """The template for this graph, which is made unless one of its structure is remembered.

    `threads` is the most that may run it, since some buffers have a copy for each.
    """
    key = graph.structure, inputs, threads
    template = _templates.get(key)
    if template is None:
        kernels = schedule(graph)
        buffers_size = allocate(kernels, threads)
        count = inputs + len(graph.results)
        feeds = [placeholder(FEEDS) + n * size_of(FeedRecord) for n in range(count)]
        table = np.frombuffer(encode(kernels, feeds[:inputs], feeds[inputs:]), np.int64)
        work = sum(kernel.work for kernel in kernels)
        template = Template(table, buffers_size, work, ThreadChoice())
        if len(_templates) >= _MOST_TEMPLATES:
            _templates.clear()
        _templates[key] = template
    return template
