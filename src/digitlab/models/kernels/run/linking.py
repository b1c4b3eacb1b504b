"""Scheduling and encoding a graph once, for all the programs that have its structure.

A *graph* is the record of a formula's operations, and a *table* is the list of kernels that is
compiled from it. Each fit has new matrices, but its graph often has the same operations and shapes
as an earlier fit's. So a table is first written as a *template*, with placeholders for the
addresses of data. Each program then copies the template, and fills in its own addresses.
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

    table: Array  # 64-bit words. The negative words are the placeholders
    buffers_size: int  # the bytes of all temporary buffers
    work: float  # the multiply-adds of one step, roughly
    thread_choice: ThreadChoice

    def linked(self, buffers: int, feeds: int, matrices: Sequence[int]) -> Array:
        """A copy of the table, with real addresses in place of its placeholders.

        The data lies in regions: the temporary buffers, the feed records, and each matrix. The
        arguments are the addresses at which those regions start. The placeholder for a place in
        region number r is ((-1 - r) << OFFSET_BITS) + offset.
        """
        table, starts = self.table.copy(), np.array([buffers, feeds, *matrices])
        is_placeholder = table < 0
        high_bits, offsets = np.divmod(table[is_placeholder], 1 << OFFSET_BITS)
        regions = -1 - high_bits
        table[is_placeholder] = starts[regions] + offsets
        return table


_templates: dict[object, Template] = {}


def template_for(graph: Graph, inputs: int, threads: int) -> Template:
    """The template for this graph, which is reused if an earlier graph had the same structure.

    `inputs` is the number of inputs. `threads` is the most threads that may run the program, which
    matters because some buffers have a copy for each thread.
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
