"""A traced function as a table of passes with their memory, and running it on batches."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.core.machine import most_threads
from digitlab.models.kernels.memory import Place, Room, aligned_zeros, round_up
from digitlab.models.kernels.native import LANES, STRIP, compiled
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats
from digitlab.models.kernels.scheduling import COMPUTE, END, TRANSPOSE_LIT, Pass, Schedule
from digitlab.models.kernels.tracing import Symbol, trace

ROWS_AT_ONCE = 40  # so few rows of a product stay in the fastest cache until they are used
_FEED, _FEED_SIZE = "5q2f", 48  # an input or a result, in the words that `runner` names
_UNUSED = ctypes.c_int64()
Form = tuple[int, bool]  # of an input: its columns, and whether it is mostly zeros


@cache
def numba_kernel(name: str, arguments: int) -> Callable[..., Any]:
    """A function of `runner`. It runs without the GIL."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (2 + arguments))
    # numba's functions first take places for a result and an exception. Ours have neither.
    return partial(signature(compiled("runner", name)), ctypes.addressof(_UNUSED), 0)


class Program:
    """`function(*batches, *numbers)` for batches of one size. One caller may run it at a time."""

    def __init__(
        self, function: Callable[..., Any], rows: int, forms: Sequence[Form], numbers: int = 0
    ) -> None:
        self._feeds = aligned_zeros(_FEED_SIZE * 32)
        feeds = Room(0, self._feeds.ctypes.data)
        places = (Place(feeds, at) for at in range(0, len(self._feeds), _FEED_SIZE))
        given = [Symbol("input", (), (rows, n), (next(places), sparse)) for n, sparse in forms]
        if numbers:
            row = Symbol("numbers", (), (1, numbers), (next(places), False))
            given += [Symbol("columns", [row], (1, 1), index) for index in range(numbers)]
        self._operations, results = trace(function, given)  # they own the matrices' memory
        self.shapes = [result.shape for result in results]
        passes = Schedule(self._operations, [(each, next(places)) for each in results]).passes

        self.work = sum(map(_work, passes))
        self.most_threads = most_threads()
        widest = max([ROWS_AT_ONCE * STRIP, *(columns + STRIP for columns, _ in forms)])
        scratch = round_up(4 * widest, 64)
        self._memory = _allocate(passes, scratch * self.most_threads, self.most_threads)
        self._table = _table(passes)
        where = self._table.ctypes.data, self._memory.ctypes.data, scratch
        self.run = partial(numba_kernel("run", 7), *map(ctypes.c_int64, where))
        layout = struct.Struct(_FEED * (len(forms) + bool(numbers) + len(results)))
        self._pack = partial(layout.pack_into, self._feeds.data, 0)

    def feed(self, inputs: list[Pixels], results: list[Array]) -> None:
        """Say what `run(steps, rank, team, signals)` reads and fills. Keep them alive till then."""
        words: list[float] = []
        for matrix, rows, full, threshold in inputs:
            if threshold > NO_THRESHOLD and matrix.itemsize == 1:  # spare the division
                full, threshold = 1, _brightest_unlit(full, threshold)
            words += id(matrix), len(rows), id(rows), len(matrix), matrix.itemsize, full, threshold
        for result in results:
            words += id(result), len(result), 0, 0, 0, 0, 0
        self._pack(*words)


@cache
def _brightest_unlit(full: float, threshold: float) -> float:
    levels = np.arange(256, dtype=np.uint8)
    return float(255 - as_floats(Pixels(levels, levels, full, threshold)).sum())


def _work(each: Pass) -> float:
    cells = each.shape[0] * each.shape[1] / (4 if each.lit or each.factors[0] else 1)
    return cells * (each.depth + len(each.lines) + 1)


def _allocate(passes: list[Pass], start: int, threads: int) -> Array:
    """Give each room an address. One that no later pass needs is used again."""
    last = {place.room: each for each in passes for place in each.places if place.room.size}
    offsets: dict[Room, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    for each in passes:
        rooms = dict.fromkeys(place.room for place in each.places if place.room.size)
        for room in rooms:
            if each.kind == TRANSPOSE_LIT and room not in offsets:  # every thread makes its own
                offsets[room], start = start, start + room.size * threads
                room.each_thread = room.size
            elif room not in offsets and free[room.size]:
                offsets[room] = free[room.size].pop()
            elif room not in offsets:
                offsets[room], start = start, start + room.size
        for room in rooms:
            if last[room] is each and not room.each_thread:
                free[room.size].append(offsets[room])
    memory = aligned_zeros(start)
    address = memory.ctypes.data
    for room, offset in offsets.items():
        room.address = address + offset
    return memory


def _table(passes: list[Pass]) -> Array:
    """For each pass the header that `runner` names, then three words for each of its places."""
    words: list[int] = []
    constants: dict[int, float] = {}
    for each in passes:
        code, lit_only = [0, 0, 0], each.leaves_unlit_rows()
        if lit_only and each.lit:
            each.places[0] = each.lit[1]
        if each.depth:
            last = round_up((each.shape[1] - 1) % STRIP + 1, LANES)
            widths = STRIP if each.shape[1] > STRIP else last, last
            code[:2] = (compiled("products", *each.factors, width) for width in widths)
        if each.kind == COMPUTE:
            code[2] = compiled("formulas", tuple(each.lines), lit_only)
        private = max(place.room.each_thread for place in each.places[:2])
        sparse = lit_only or each.factors[0]
        words += [each.kind, 10 + 3 * len(each.places), *each.shape, each.depth, *code]
        words += [sparse, private]
        constants |= {len(words) + 3 * slot: value for slot, value in each.numbers.items()}
        for room, offset, row, step in each.places:
            words += [room.address + offset, row, step]
    table, at = np.array([*words, END], np.int64), np.array(list(constants), np.intp)
    table[at] = table.ctypes.data + 8 * (at + 1)  # a constant lies right behind its address
    table.view(np.float32)[2 * (at + 1)] = list(constants.values())
    return table
