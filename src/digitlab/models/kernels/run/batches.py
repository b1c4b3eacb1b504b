"""The compiled forms of `in_turn` and `row_by_row`. `vocabulary.py` says what they must do.

Both take a *formula*, which is a Python function on arrays, and apply it to the caller's rows in
batches. A *step* is one call of the formula on one batch. A `Program` is the formula compiled for
one `Signature`, which gives the batch's size and describes each input. A program is compiled when
its signature is first needed. *Work* is counted in multiply-adds.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.memory import PANEL, ceil_div
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_pixels, take
from digitlab.models.kernels.run import threads
from digitlab.models.kernels.run.program import Program
from digitlab.models.kernels.run.thread_choice import ThreadChoice
from digitlab.models.kernels.trace.tracer import BatchSpec, Signature

_FEW_ROWS = 5  # fewer rows than this are predicted one by one, and are not sampled for zeros
_SMALL_BATCH = 10  # the batch size for at least _FEW_ROWS rows that do not fill a whole batch
_SPARSE_BELOW = 0.4  # skipping zeros is quicker if less than this fraction of an input is nonzero
_FEW_COLUMNS = 8  # an input with fewer columns than this is never treated as sparse
_SAMPLE_CELLS, _SAMPLE_ROWS = 4096, 8  # the size of a sample is about the larger of these
_CHUNKS_PER_THREAD = 16  # in `row_by_row`. With many chunks, a slow thread simply takes fewer


def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Compile `step` for batches of `size` rows that must run in order, as in training.

    Return a function that takes the inputs, and optionally `numbers`, which are sequences with one
    entry for each step. It runs all the steps, and returns their results stacked. Threads divide
    the work within each step.
    """
    program_for = cache(partial(Program, step))

    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs = [as_pixels(each) for each in given]
        steps_without_inputs = len(numbers[0]) if numbers else 1
        count = _row_count(inputs) if inputs else size * steps_without_inputs
        if any(len(each) * size < count for each in numbers):
            needed = ceil_div(count, size)
            raise DigitlabError(f"numbers: each needs an entry for all {needed} steps.")
        specs, results = tuple(map(_input_spec, inputs)), []
        whole_batches, rest = divmod(count, size)
        # A last, shorter batch has a program of its own. That program shares the full batches'
        # choice of threads, because the weights are already in those threads' caches.
        choice = program_for(Signature(min(size, count), specs, len(numbers))).thread_choice
        full_batches, last_batch = (0, whole_batches, size), (whole_batches, 1, rest)
        for steps_done, steps, rows in (full_batches, last_batch):
            if steps and rows:
                program = program_for(Signature(rows, specs, len(numbers)))
                feeds = [take(each, slice(steps_done * size, None)) for each in inputs]
                if numbers:  # they are fed as one more input, with a row for each step
                    feeds.append(as_pixels(np.array(numbers).T[steps_done:]))
                results.append(_take_steps(program, steps, feeds, choice))
        return stacked(results) if len(results) > 1 else results[0]

    return run


def _take_steps(program: Program, steps: int, inputs: list[Pixels], choice: ThreadChoice) -> Any:
    """Run `steps` steps of the program in order, and return their results stacked.

    If only one thread is worth using, or a step is very large, all the steps run in one go.
    Otherwise they run in short, timed stretches, and `choice` decides from the times whether the
    next stretch gets several threads or one.
    """
    shapes = [node.shape for node in program.graph.results]
    results = [np.empty((steps * rows, columns), np.float32) for rows, columns in shapes]
    program.feed(inputs, results)

    def run_part(first: int, stop: int, thread: int, count: int, signals: int) -> object:
        program.run(first, stop, thread, count, signals)
        return inputs, results  # this reference keeps the arrays alive while a thread uses them

    most = threads.thread_count(steps * program.work, program.most_threads, program.work)
    if most == 1 or program.work >= threads.LARGE_STEP:
        threads.run_on_threads(most, steps * program.work, partial(run_part, 0, steps))
        return _as_returned(program, results)
    first = 0
    while first < steps:
        count, length = choice.next_run(most, program.work, steps - first)
        work, start = length * program.work, time.perf_counter()
        threads.run_on_threads(count, work, partial(run_part, first, first + length))
        choice.record(work, time.perf_counter() - start)
        first += length
    return _as_returned(program, results)


def row_by_row(formula: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Compile `formula` for batches of up to `size` rows that are independent, as in prediction.

    Return a function that applies the formula to all the rows of its inputs. Threads take different
    batches, and each thread needs a program of its own. Programs that are not in use are kept in
    `idle` for later calls. A last batch that is too short is filled up with copies of its last row.
    """
    idle: dict[tuple[int, tuple[BatchSpec, ...]], list[Program]] = defaultdict(list)

    def take_program(rows: int, specs: tuple[BatchSpec, ...]) -> Program:
        """Take an idle program for such batches, or make a new one if there is none."""
        try:
            return idle[rows, specs].pop()
        except IndexError:
            return Program(formula, Signature(rows, specs, row_by_row=True))

    def run(*given: Pixels | Array) -> Any:
        inputs = list(map(as_pixels, given))
        count, specs = _row_count(inputs), tuple(map(_input_spec, inputs))
        rows = size if count >= size else min(size, _SMALL_BATCH)
        if count < _FEW_ROWS:
            rows = 1
        program, steps = take_program(rows, specs), ceil_div(count, rows)
        results = [np.empty((count, node.shape[1]), np.float32) for node in program.graph.results]
        programs, work = [program], steps * program.work
        if work < threads.WORTH_WAKING:  # as for a single image, where microseconds count
            program.feed(inputs, results)
            program.run(0, steps, 0, 1, threads.NO_SIGNALS)  # as thread 0 of 1
        else:
            more_threads = threads.thread_count(work, steps) - 1
            programs += [take_program(rows, specs) for _ in range(more_threads)]
            _run_programs_in_parallel(programs, steps, inputs, results)
        idle[rows, specs] += programs
        return _as_returned(program, results)

    return run


def _run_programs_in_parallel(
    programs: list[Program], steps: int, inputs: list[Pixels], results: list[Array]
) -> None:
    """Run independent steps on several threads, each of which has one of the programs.

    The steps are cut into chunks. Each thread takes the next chunk, until none are left.
    """
    work = steps * programs[0].work
    chunks = min(_CHUNKS_PER_THREAD * len(programs), work / threads.WORTH_WAKING)
    chunk_size = ceil_div(steps, max(1, int(chunks)))
    unclaimed = iter(range(0, steps, chunk_size))  # the threads share this iterator

    def run_chunks(thread: int, _: int, signals: int) -> None:
        programs[thread].feed(inputs, results)
        for first in unclaimed:
            stop = min(first + chunk_size, steps)
            programs[thread].run(first, stop, 0, 1, signals)  # alone on its program: thread 0 of 1

    threads.run_on_threads(len(programs), work, run_chunks)


def stacked(results: list[Any]) -> Any:
    """Join what several steps returned, as if one step had returned all their rows."""
    if isinstance(results[0], tuple):
        return tuple(np.vstack(parts) for parts in zip(*results, strict=True))
    return None if results[0] is None else np.vstack(results)


def _as_returned(program: Program, results: list[Array]) -> Any:
    """The results in the form in which the formula returned them: a tuple, an array or None."""
    if program.graph.returns_tuple:
        return tuple(results)
    return results[0] if results else None


def _row_count(inputs: list[Pixels]) -> int:
    """The number of rows in each input. It is an error if the inputs differ in that number."""
    count = len(inputs[0].rows)
    for other in inputs[1:]:
        if len(other.rows) != count:
            raise DigitlabError(f"a formula's inputs have {count} and {len(other.rows)} rows.")
    return count


def _input_spec(pixels: Pixels) -> BatchSpec:
    """Describe an input for the compiler: its number of columns, and whether it is mostly zeros.

    The zeros are counted in a sample of evenly spaced rows. With only a few rows, no sample is
    taken, and the input counts as sparse if it has at least `PANEL` columns. A wrong guess only
    costs time, because the sparse and the dense code give the same results for finite numbers.
    """
    count, columns = len(pixels.rows), pixels.matrix.shape[1]
    if count < _FEW_ROWS or columns < _FEW_COLUMNS:
        return _cached_batch_spec(columns, columns >= PANEL)
    sample_rows = max(_SAMPLE_ROWS, _SAMPLE_CELLS // columns)
    spacing = 1 + count // sample_rows
    sample = pixels.matrix[pixels.rows[::spacing]]
    if pixels.threshold > NO_THRESHOLD:
        sample = sample > pixels.threshold * pixels.full
    return _cached_batch_spec(columns, bool(np.count_nonzero(sample) < _SPARSE_BELOW * sample.size))


_cached_batch_spec = cache(BatchSpec)  # looking a spec up is quicker than making a new one
