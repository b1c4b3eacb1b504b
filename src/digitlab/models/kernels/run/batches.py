"""The compiled forms of `in_turn` and `row_by_row`. `vocabulary.py` says what they must do.

A formula is compiled for each `Signature` that it meets, when it first meets it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.memory import PANEL
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_pixels, take
from digitlab.models.kernels.run import threads
from digitlab.models.kernels.run.program import Program
from digitlab.models.kernels.trace.tracer import BatchSpec, Signature

_FEW_ROWS = 5  # fewer rows than this are predicted one by one, and are taken to be sparse
_SMALL_BATCH = 10  # for more rows than that, which do not fill a whole batch
_SPARSE_BELOW = 0.4  # the fraction of nonzero pixels up to which skipping the others pays


def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    """The steps depend on each other, so the threads share the work within each."""
    program_for = cache(partial(Program, step))

    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs = [as_pixels(each) for each in given]
        count = _row_count(inputs) if inputs else size * len(numbers[0]) if numbers else size
        if any(len(each) * size < count for each in numbers):
            raise DigitlabError(f"numbers: each needs an entry for all {-(-count // size)} steps.")
        specs, results = tuple(map(_spec, inputs)), []
        whole_batches, rest = divmod(count, size)
        for done, steps, rows in ((0, whole_batches, size), (whole_batches, 1, rest)):
            if steps and rows:
                program = program_for(Signature(rows, specs, len(numbers)))
                feeds = [as_pixels(take(each, slice(done * size, None))) for each in inputs]
                feeds += [as_pixels(np.array(numbers).T[done:])] if numbers else []
                results.append(_take_steps(program, steps, feeds))
        return stacked(results) if len(results) > 1 else results[0]

    return run


def _take_steps(program: Program, steps: int, inputs: list[Pixels]) -> Any:
    shapes = [node.shape for node in program.graph.results]
    results = [np.empty((steps * rows, columns), np.float32) for rows, columns in shapes]
    program.feed(inputs, results)

    def share(thread: int, count: int, signals: int) -> object:
        program.run(steps, thread, count, signals)
        return inputs, results  # a thread that refers to them keeps them alive

    work = steps * program.work
    count = threads.thread_count(work, program.most_threads, work_per_step=program.work)
    threads.run_on_threads(count, work, share)
    return _as_returned(program, results)


def row_by_row(formula: Callable[..., Any], size: int) -> Callable[..., Any]:
    """The batches are independent, so each thread takes some through a program of its own.

    A last batch that is too short is filled up with copies of its last row.
    """
    idle: dict[tuple[int, tuple[BatchSpec, ...]], list[Program]] = defaultdict(list)

    def borrow(rows: int, specs: tuple[BatchSpec, ...]) -> Program:
        try:
            return idle[rows, specs].pop()
        except IndexError:
            return Program(formula, Signature(rows, specs, row_by_row=True))

    def run(*given: Pixels | Array) -> Any:
        inputs = list(map(as_pixels, given))
        count, specs = _row_count(inputs), tuple(map(_spec, inputs))
        rows = 1 if count < _FEW_ROWS else min(size, _SMALL_BATCH) if count < size else size
        first, steps = borrow(rows, specs), -(-count // rows)
        results = [np.empty((count, node.shape[1]), np.float32) for node in first.graph.results]
        programs, work = [first], steps * first.work
        if work < threads.WORTH_WAKING:  # as for a single image, where microseconds count
            first.feed(inputs, results)
            first.run(steps, 0, 1, threads.NO_SIGNALS)
        else:
            programs += [borrow(rows, specs) for _ in range(threads.thread_count(work, steps) - 1)]
            share = partial(_run_share, programs, rows, inputs, results)
            threads.run_on_threads(len(programs), work, share)
        idle[rows, specs] += programs
        return _as_returned(first, results)

    return run


def _run_share(
    programs: list[Program],
    rows: int,
    inputs: list[Pixels],
    results: list[Array],
    thread: int,
    count: int,
    signals: int,
) -> None:
    steps = -(-len(inputs[0].rows) // rows)
    first, last = steps * thread // count, steps * (thread + 1) // count
    mine = slice(first * rows, last * rows)
    my_inputs = [as_pixels(take(each, mine)) for each in inputs]
    my_results = [each[mine] for each in results]
    programs[thread].feed(my_inputs, my_results)
    programs[thread].run(last - first, 0, 1, signals)


def stacked(results: list[Any]) -> Any:
    """What several steps returned, as if one had returned all their rows."""
    if isinstance(results[0], tuple):
        return tuple(np.vstack(each) for each in zip(*results, strict=True))
    return None if results[0] is None else np.vstack(results)


def _as_returned(program: Program, results: list[Array]) -> Any:
    if program.graph.returns_tuple:
        return tuple(results)
    return results[0] if results else None


def _row_count(inputs: list[Pixels]) -> int:
    count = len(inputs[0].rows)
    for other in inputs[1:]:
        if len(other.rows) != count:
            raise DigitlabError(f"a formula's inputs have {count} and {len(other.rows)} rows.")
    return count


def _spec(pixels: Pixels) -> BatchSpec:
    """A sample of the rows tells whether they are sparse. Both ways give the same bits."""
    count, columns = len(pixels.rows), pixels.matrix.shape[1]
    if count < _FEW_ROWS or columns < 8:
        return _batch_spec(columns, columns >= PANEL)
    sample = pixels.matrix[pixels.rows[:: 1 + count // max(8, 4096 // columns)]]
    if pixels.threshold > NO_THRESHOLD:
        sample = sample > pixels.threshold * pixels.full
    return _batch_spec(columns, bool(np.count_nonzero(sample) < _SPARSE_BELOW * sample.size))


_batch_spec = cache(BatchSpec)  # a look-up is quicker than making one
