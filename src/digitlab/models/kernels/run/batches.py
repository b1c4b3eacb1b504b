"""The compiled forms of `in_turn` and `row_by_row`. `vocabulary.py` says what they must do.

Both cut the caller's rows into batches, and run a `Program` on them. A formula is compiled for each
`Signature` that it meets, when it first meets it.
"""

import time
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
from digitlab.models.kernels.run.thread_choice import ThreadChoice
from digitlab.models.kernels.trace.tracer import BatchSpec, Signature

_FEW_ROWS = 5  # fewer rows than this are predicted one by one, and are taken to be sparse
_SMALL_BATCH = 10  # the batch size for more rows than that, if they do not fill a whole batch
_SPARSE_BELOW = 0.4  # the fraction of nonzero pixels up to which skipping the others pays
_CLAIMS_PER_THREAD = 16  # in `row_by_row`, so that a slow thread leaves work to the others


def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Compile `step` for batches that depend on each other. Threads divide each step's work."""
    program_for = cache(partial(Program, step))

    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs = [as_pixels(each) for each in given]
        steps_without_inputs = len(numbers[0]) if numbers else 1
        count = _row_count(inputs) if inputs else size * steps_without_inputs
        if any(len(each) * size < count for each in numbers):
            raise DigitlabError(f"numbers: each needs an entry for all {-(-count // size)} steps.")
        specs, results = tuple(map(_spec, inputs)), []
        whole_batches, rest = divmod(count, size)
        # A last, shorter batch has a program of its own. It uses the same threads as the others,
        # because the weights lie in those threads' caches.
        choice = program_for(Signature(min(size, count), specs, len(numbers))).thread_choice
        for steps_done, steps, rows in ((0, whole_batches, size), (whole_batches, 1, rest)):
            if steps and rows:
                program = program_for(Signature(rows, specs, len(numbers)))
                feeds = [take(each, slice(steps_done * size, None)) for each in inputs]
                if numbers:
                    feeds.append(as_pixels(np.array(numbers).T[steps_done:]))
                results.append(_take_steps(program, steps, feeds, choice))
        return stacked(results) if len(results) > 1 else results[0]

    return run


def _take_steps(program: Program, steps: int, inputs: list[Pixels], choice: ThreadChoice) -> Any:
    """Run the program's steps in order, and return what the formula returned for all of them."""
    shapes = [node.shape for node in program.graph.results]
    results = [np.empty((steps * rows, columns), np.float32) for rows, columns in shapes]
    program.feed(inputs, results)

    def run_part(first: int, stop: int, thread: int, count: int, signals: int) -> object:
        program.run(first, stop, thread, count, signals)
        return inputs, results  # a thread that refers to them keeps them alive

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
    """Compile `formula` for independent batches. Each thread runs a program of its own.

    A last batch that is too short is filled up with copies of its last row.
    """
    idle: dict[tuple[int, tuple[BatchSpec, ...]], list[Program]] = defaultdict(list)

    def take_program(rows: int, specs: tuple[BatchSpec, ...]) -> Program:
        try:
            return idle[rows, specs].pop()
        except IndexError:
            return Program(formula, Signature(rows, specs, row_by_row=True))

    def run(*given: Pixels | Array) -> Any:
        inputs = list(map(as_pixels, given))
        count, specs = _row_count(inputs), tuple(map(_spec, inputs))
        rows = size if count >= size else min(size, _SMALL_BATCH)
        if count < _FEW_ROWS:
            rows = 1
        first, steps = take_program(rows, specs), -(-count // rows)
        results = [np.empty((count, node.shape[1]), np.float32) for node in first.graph.results]
        programs, work = [first], steps * first.work
        if work < threads.WORTH_WAKING:  # as for a single image, where microseconds count
            first.feed(inputs, results)
            first.run(0, steps, 0, 1, threads.NO_SIGNALS)
        else:
            helpers = threads.thread_count(work, steps) - 1
            programs += [take_program(rows, specs) for _ in range(helpers)]
            _run_side_by_side(programs, steps, inputs, results)
        idle[rows, specs] += programs
        return _as_returned(first, results)

    return run


def _run_side_by_side(
    programs: list[Program], steps: int, inputs: list[Pixels], results: list[Array]
) -> None:
    """Give each program a thread, which claims a few steps at a time until none are left."""
    work = steps * programs[0].work
    claims = min(_CLAIMS_PER_THREAD * len(programs), work / threads.WORTH_WAKING)
    claim_size = -(-steps // max(1, int(claims)))
    unclaimed = iter(range(0, steps, claim_size))

    def run_claims(thread: int, _: int, signals: int) -> None:
        programs[thread].feed(inputs, results)
        for first in unclaimed:
            programs[thread].run(first, min(first + claim_size, steps), 0, 1, signals)

    threads.run_on_threads(len(programs), work, run_claims)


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
    count = len(inputs[0].rows)
    for other in inputs[1:]:
        if len(other.rows) != count:
            raise DigitlabError(f"a formula's inputs have {count} and {len(other.rows)} rows.")
    return count


def _spec(pixels: Pixels) -> BatchSpec:
    """An input's width, and whether a sample of its rows is sparse. That changes no result."""
    count, columns = len(pixels.rows), pixels.matrix.shape[1]
    if count < _FEW_ROWS or columns < 8:
        return _batch_spec(columns, columns >= PANEL)
    sample = pixels.matrix[pixels.rows[:: 1 + count // max(8, 4096 // columns)]]
    if pixels.threshold > NO_THRESHOLD:
        sample = sample > pixels.threshold * pixels.full
    return _batch_spec(columns, bool(np.count_nonzero(sample) < _SPARSE_BELOW * sample.size))


_batch_spec = cache(BatchSpec)  # a look-up is quicker than making one
