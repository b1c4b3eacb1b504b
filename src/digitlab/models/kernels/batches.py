"""The tuned bodies of the vocabulary's larger operations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.memory import Strips
from digitlab.models.kernels.native import STRIP
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats, as_pixels, take
from digitlab.models.kernels.program import Form, Program, numba_kernel
from digitlab.models.kernels.team import team_size, together
from digitlab.models.kernels.tracing import Matrix

_FEW = 5  # below so many rows, skipping zeros is worth trying without a look


def _form(pixels: Pixels) -> Form:
    """Skipping zeros pays if most pixels are blank. Both ways give the same bits."""
    count, columns = len(pixels.rows), pixels.matrix.shape[1]
    if count < _FEW or columns < 8:
        return columns, columns >= STRIP
    sample = pixels.matrix[pixels.rows[:: 1 + count // max(8, 4096 // columns)]]
    sample = sample > pixels.threshold * pixels.full if pixels.threshold > NO_THRESHOLD else sample
    return columns, bool(np.count_nonzero(sample) < 0.4 * sample.size)


def stacked(results: list[Any]) -> Any:
    if isinstance(results[0], tuple):
        return tuple(np.vstack(each) for each in zip(*results, strict=True))
    return None if results[0] is None else np.vstack(results)


def _unwrapped(results: list[Array]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def in_turn(step: Callable[..., Any], size: int) -> Callable[..., Any]:
    program_for = cache(partial(Program, step))

    def run(*given: Pixels | Array, numbers: Sequence[Array] = ()) -> Any:
        inputs, tasks, results = [as_pixels(each) for each in given], [], []
        count = len(inputs[0].rows) if inputs else size * len(numbers[0]) if numbers else size
        forms, (whole, rest) = tuple(map(_form, inputs)), divmod(count, size)
        for first, steps, rows in ((0, whole, size), (whole, 1, rest)):
            if steps * rows:
                program = program_for(rows, forms, len(numbers))
                feeds = [as_pixels(take(each, slice(first * size, None))) for each in inputs]
                feeds += [as_pixels(np.array(numbers).T[first:])] if numbers else []
                program.feed(
                    feeds, outs := [np.empty((steps * m, n), "f4") for m, n in program.shapes]
                )
                results.append(_unwrapped(outs))
                tasks.append((program, steps, feeds, outs))
        most = min(task[0].most_threads for task in tasks)
        team = team_size(tasks[0][0].work * count / min(size, count), most, tasks[0][0].work)
        together(team, lambda *member: [each.run(steps, *member) for each, steps, *_ in tasks])
        return stacked(results) if len(results) > 1 else results[0]

    return run


def row_by_row(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    idle: dict[Any, list[Program]] = defaultdict(list)

    def borrow(key: Any) -> Program:
        try:
            return idle[key].pop()
        except IndexError:
            return Program(function, *key)

    def run(*given: Pixels | Array) -> Any:
        inputs = list(map(as_pixels, given))
        count = len(inputs[0].rows)
        rows = 1 if count < _FEW else min(size, 10) if count < size else size
        program, steps = borrow(key := (rows, tuple(map(_form, inputs)))), -(-count // rows)
        results = [np.empty((count, columns), np.float32) for _, columns in program.shapes]
        if steps == 1 or (team := team_size(steps * program.work, steps)) == 1:
            program.feed(inputs, results)
            program.run(steps, 0, 1, 0)
            idle[key].append(program)
            return _unwrapped(results)
        programs = [program, *(borrow(key) for _ in range(team - 1))]

        def run_share(rank: int, *_: int) -> None:
            first, last = steps * rank // team, steps * (rank + 1) // team
            mine = slice(first * rows, last * rows)
            feeds, outs = [as_pixels(take(x, mine)) for x in inputs], [y[mine] for y in results]
            programs[rank].feed(feeds, outs)
            programs[rank].run(last - first, 0, 1, 0)

        together(team, run_share)
        idle[key] += programs
        return _unwrapped(results)

    return run


def matrix(values: Any) -> Matrix:
    return Matrix(Strips.of(values))


def design(given: Pixels) -> Matrix:
    """Kept both ways, so that both products read it in order. Bytes stay bytes."""
    pixels, binary = as_pixels(given), given.threshold > NO_THRESHOLD
    kind, one = (np.uint8, 1.0) if binary else (pixels.matrix.dtype, pixels.full)
    count, columns = len(pixels.rows), 1 + pixels.matrix.shape[1]
    by_row, by_column = Strips(count, columns, kind), Strips(columns, count, kind)
    for first in range(0, count, 8 * STRIP):
        part = take(pixels, slice(first, first + 8 * STRIP))
        block = np.empty((len(part.rows), columns), kind)
        block[:, 0], block[:, 1:] = one, as_floats(part) if binary else part.matrix[part.rows]
        by_row.write(first, block)
        by_column.write(0, block.T, first // STRIP)
    return Matrix(by_row, by_column, 1 / one)


def orthonormal(vectors: Array) -> Array:
    columns, scratch = np.array(vectors.T, np.float64, order="C"), np.empty(len(vectors))
    numba_kernel("orthonormalise", 4)(columns.ctypes.data, *columns.shape, scratch.ctypes.data)
    return columns.T
