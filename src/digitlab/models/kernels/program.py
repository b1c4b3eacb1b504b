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
from digitlab.models.kernels import native
from digitlab.models.kernels.memory import Place, Room, aligned_zeros, round_up
from digitlab.models.kernels.native import LANES, STRIP, compiled
from digitlab.models.kernels.passes import Kind, Pass
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats
from digitlab.models.kernels.scheduling import Schedule
from digitlab.models.kernels.tracing import Symbol, trace

ROWS_AT_ONCE = 40  # so few rows of a product stay in the fastest cache until they are used
_FEED, _FEED_SIZE = "5q2f", 48  # an input or a result, in the words that `runner` names
_HEADER = 11  # the words of a pass, before its places
_UNUSED = ctypes.c_int64()
Form = tuple[int, bool]  # of an input: its columns, and whether it is mostly zeros


def numba_kernel(name: str, arguments: int) -> Callable[..., Any]:
    """A function of `runner`. Any of numba's first takes places for a result and an error."""
    return partial(native.function(2 + arguments, "runner", name), ctypes.addressof(_UNUSED), 0)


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
        members = [member for each in passes for member in each.members or [each]]
        longest = 8 * max(_HEADER + 3 * len(each.places) for each in members)
        scratch = max(4 * widest, *(each.scratch for each in members))
        scratch = round_up(scratch, 64) + round_up(longest, 64)  # a chain copies its passes there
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
    if each.members or each.kind == Kind.CALL:
        return each.work + sum(map(_work, each.members))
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
            if (room.each_thread or each.kind == Kind.TRANSPOSE_LIT) and room not in offsets:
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
    """For each pass the header that `runner` names, then three words for each of its places.

    A chain has its members for places. Two more tables of the same size follow each member: what
    its words grow by from one group of images to the next, and from one thread to the next.
    """
    words: list[int] = []
    constants: dict[int, float] = {}

    def add(each: Pass, rows: int) -> None:
        code, lit_only = [0] * 4, each.leaves_unlit_rows()
        if lit_only and each.lit:
            each.places[0] = each.lit[1]
        last = round_up((each.shape[1] - 1) % STRIP + 1, LANES)
        widths = STRIP if each.shape[1] > STRIP else last, last
        if each.depth:
            code[:2] = (compiled("products", *each.factors, width) for width in widths)
        if each.kind == Kind.COMPUTE:
            known = widths if each.images or lit_only else (0, 0)  # where it repays more compiling
            code[2:] = (compiled("formulas", tuple(each.lines), lit_only, n) for n in known)
        elif each.kind == Kind.CALL:
            code[2] = compiled(*each.recipe)
        private = max(place.room.each_thread for place in each.places[:2])
        words.extend([each.kind, _HEADER + 3 * len(each.places), rows, each.shape[1], each.depth])
        words.extend([lit_only or each.factors[0], private, *code])
        constants.update({len(words) + 3 * slot: value for slot, value in each.numbers.items()})
        for room, offset, row, step in each.places:
            words.extend([room.address + offset, row, step])

    for each in passes:
        if not each.members:
            add(each, each.shape[0])
            continue
        start, (images, group) = len(words), each.shape
        words += [each.kind, 0, images, group, *[0] * (_HEADER - 4)]
        for member in each.members:
            add(member, height := member.shape[0] // images)
            growth = np.zeros((2, _HEADER + 3 * len(member.places)), int)
            for slot, (room, _, row, _) in enumerate(member.places):
                by_group = 0 if room.each_thread else group * member.heights.get(slot, height) * row
                growth[:, _HEADER + 3 * slot] = int(by_group), room.each_thread
            words += growth.ravel().tolist()
        words[start + 1] = len(words) - start
    table, at = np.array([*words, Kind.END], np.int64), np.array(list(constants), np.intp)
    table[at] = table.ctypes.data + 8 * (at + 1)  # a constant lies right behind its address
    table.view(np.float32)[2 * (at + 1)] = list(constants.values())
    return table
