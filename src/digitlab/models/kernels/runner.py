"""The loop that takes each batch through a program's passes. numba compiles it.

Threads divide each pass's outputs among themselves, and wait for each other before the next.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from digitlab.models.kernels import intrinsics as cpu
from digitlab.models.kernels.intrinsics import doubles, floats, ints, octets, words
from digitlab.models.kernels.native import LANES, STRIP, TILE, has_avx512
from digitlab.models.kernels.passes import Kind
from digitlab.models.kernels.program import ROWS_AT_ONCE
from digitlab.models.kernels.team import ABANDONED, ARRIVED, ROUND

F = TypeVar("F")
# The words of a pass. Its places A, B and C each have an address, a row pitch and a step.
KIND, LENGTH, ROWS, COLUMNS, DEPTH, SPARSE, PRIVATE = range(7)
MULTIPLY, FORMULA = 7, 9  # code for a whole strip; the word after each has that for the last one
A, A_ROW, A_STEP, B, B_ROW, B_STEP, C, C_ROW, C_STEP = range(11, 20)
# Those of an input or a result. Arrays come by their `id`, which is much quicker than `.ctypes`.
ARRAY, COUNT, CHOSEN, STORED, ITEM_SIZE, SCALE = range(6)
DATA = object.__basicsize__ // 8  # the word of an ndarray that has its address
AVX512 = has_avx512()  # which has an instruction for listing lanes
_SPINS_BEFORE_YIELDING = 4000
_yield_core = numba.types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", numba.int32()
)
_jit: Callable[[F], F] = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def build(name: str) -> tuple[str, str]:
    function = globals()[name]
    function.compile(signature := (numba.int64,) * function.py_func.__code__.co_argcount)
    return function.inspect_llvm(signature), function.overloads[signature].fndesc.mangled_name


@_jit
def run(table: int, memory: int, each: int, steps: int, rank: int, team: int, signals: int) -> None:
    mode, scratch = cpu.set_float_mode(-1, cpu.FLUSH_DENORMALS), memory + rank * each
    for step in range(steps):
        at = table
        while words(at)[KIND] != Kind.END:
            op, kind = words(at), words(at)[KIND]
            if kind == Kind.COMPUTE:
                _compute(at, scratch, rank, team)
            elif kind == Kind.CHAIN:
                _chain(at, scratch, each, rank, team)
            elif kind == Kind.CALL:
                if rank == 0:
                    cpu.call(op[FORMULA], at + 8 * A, scratch, 1)
            elif kind == Kind.TRANSPOSE:
                _transpose(op, rank, team)
            elif kind == Kind.TRANSPOSE_LIT:
                _transpose_lit(op, op[B] + rank * op[PRIVATE])
            else:
                for i in range(op[ROWS] * rank // team, op[ROWS] * (rank + 1) // team):
                    if kind == Kind.READ:
                        _read_row(op, step * op[ROWS] + i, i, scratch)
                    else:
                        _use_row(op, step * op[ROWS] + i, i)
            if team > 1:
                _wait_for_team(team, signals)
            at += 8 * op[LENGTH]
    cpu.set_float_mode(0, mode)


@_jit
def _compute(at: int, scratch: int, rank: int, team: int) -> None:
    """A thread takes whole strips if it can, and so keeps its weights in its own cache."""
    op = words(at)
    a, padded = op[A] + rank * op[PRIVATE], (op[COLUMNS] + LANES - 1) // LANES * LANES
    strips, lit_only = (padded + STRIP - 1) // STRIP, op[SPARSE] and not op[DEPTH]
    rows = ints(a - op[A_STEP])[0] if lit_only else op[ROWS]
    for turn in range(strips):
        strip = strips - 1 - turn if lit_only else turn  # first what a product has just read
        left, is_last, low, high = strip * STRIP, strip == strips - 1, 0, rows
        width = min(STRIP, padded - left)
        if team > 1:
            low = _row_at(rows * padded * rank // team - left * rows, width, rows)
            high = _row_at(rows * padded * (rank + 1) // team - left * rows, width, rows)
        at_once = ROWS_AT_ONCE if op[DEPTH] else high
        while low < high:
            count = min(at_once, high - low)
            if op[DEPTH]:
                step = a - op[A_STEP] + 4 * low if op[SPARSE] else op[A_STEP]
                mine, b = a + low * op[A_ROW], op[B] + strip * op[B_STEP]
                multiply = op[MULTIPLY + is_last]
                cpu.call(multiply, mine, op[A_ROW], step, b, op[B_ROW], op[DEPTH], count, scratch)
            cpu.call(op[FORMULA + is_last], at + 8 * A, scratch, low, count, strip, width)
            low += count


@_jit
def _chain(at: int, scratch: int, room: int, rank: int, team: int) -> None:
    """A thread takes each of its groups of images through all the members."""
    images, size = words(at)[ROWS], words(at)[COLUMNS]
    groups = (images + size - 1) // size
    for group in range(groups * rank // team, groups * (rank + 1) // team):
        member = at + 8 * A
        while member < at + 8 * words(at)[LENGTH]:
            op, length = words(member), words(member)[LENGTH]
            copy = scratch + room - 8 * length
            mine = words(copy)
            for word in range(length):
                mine[word] = op[word] + group * op[length + word] + rank * op[2 * length + word]
            mine[ROWS] *= min(size, images - group * size)
            if op[KIND] == Kind.CALL:
                cpu.call(op[FORMULA], copy + 8 * A, scratch, mine[ROWS])
            else:
                _compute(copy, scratch, 0, 1)
            member += 24 * length


@_jit
def _row_at(cell: int, width: int, rows: int) -> int:
    """Where a strip is cut between two threads: at the edge of the nearest tile."""
    return rows if cell >= rows * width else min((max(cell, 0) // width + 2) // TILE * TILE, rows)


@_jit
def _read_row(op: Any, position: int, i: int, scratch: int) -> None:
    """Turn a row of an input into floats, and list those that are not 0 if that is asked for."""
    feed, columns, dense = words(op[A]), op[COLUMNS], op[B] + i * op[B_ROW] if op[B] else scratch
    chosen, last = words(words(feed[CHOSEN])[DATA]), feed[COUNT] - 1
    full, threshold = floats(op[A] + 8 * SCALE)[0], floats(op[A] + 8 * SCALE)[1]
    address, pitch = words(feed[ARRAY])[DATA], columns * feed[ITEM_SIZE]
    row = address + pitch * min(max(chosen[min(position, last)], 0), feed[STORED] - 1)
    soon = address + pitch * chosen[min(position + 3, last)]
    for line in range(0, pitch, 64):  # shuffled rows come from all over the memory
        cpu.prefetch(soon + line)
    if feed[ITEM_SIZE] == 1:
        _convert(octets(row), columns, full, threshold, floats(dense))
    else:
        _convert(floats(row), columns, full, threshold, floats(dense))
    if not op[C]:
        return
    out = start = op[C] + i * op[C_ROW]
    for left in range(0, columns, STRIP):
        bits = cpu.nonzero_bits(dense + 4 * left)
        if columns - left < STRIP:
            bits &= (1 << columns - left) - 1
        if AVX512:
            for part in range(left, min(left + STRIP, columns), LANES):
                out += 8 * cpu.append_entries(dense + 4 * part, part, bits >> part - left, out)
            continue
        while bits:
            column = left + cpu.lowest_bit(bits)
            ints(out)[0], floats(out)[1] = column, floats(dense)[column]
            out, bits = out + 8, bits & bits - 1
    ints(op[C] - op[C_STEP])[i] = (out - start) // 8


@_jit
def _convert(row: Any, columns: int, full: float, threshold: float, out: Any) -> None:
    for j in range(columns):
        value = np.float32(row[j]) if full == 1 else np.float32(row[j]) / full
        out[j] = value if threshold == -np.inf else np.float32(value > threshold)


@_jit
def _use_row(op: Any, position: int, i: int) -> None:
    row, columns, out = floats(op[A] + i * op[A_ROW]), op[COLUMNS], floats(op[B] + i * op[B_ROW])
    if op[KIND] == Kind.WRITE:
        feed = words(op[B])
        out = floats(words(feed[ARRAY])[DATA] + 4 * columns * position)
        for j in range(columns if position < feed[COUNT] else 0):
            out[j] = row[j]
    elif op[KIND] == Kind.MAX:
        largest = row[0]
        for j in range(1, columns):
            largest = row[j] if row[j] > largest else largest
        out[0] = largest
    else:
        a = b = c = d = 0.0  # in float64, and four at a time
        for j in range(0, columns - 3, 4):
            a, b, c, d = a + row[j], b + row[j + 1], c + row[j + 2], d + row[j + 3]
        for j in range(columns - columns % 4, columns):
            a += row[j]
        out[0] = a + b + c + d


@_jit
def _transpose(op: Any, rank: int, team: int) -> None:
    blocks = (op[ROWS] + LANES - 1) // LANES
    for i in range(blocks * rank // team * LANES, blocks * (rank + 1) // team * LANES, LANES):
        for j in range(0, op[COLUMNS], LANES):
            block = op[A] + i * op[A_ROW] + j // STRIP * op[A_STEP] + j % STRIP * 4
            out = op[B] + j * op[B_ROW] + i // STRIP * op[B_STEP] + i % STRIP * 4
            cpu.transpose_block(block, op[A_ROW], out, op[B_ROW])


@_jit
def _transpose_lit(op: Any, out: int) -> None:
    counts, pitch = ints(out - op[B_STEP]), op[B_ROW]
    for column in range(op[COLUMNS]):
        counts[column] = 0
    for i in range(op[ROWS]):
        entries = ints(op[A] + i * op[A_ROW])
        for entry in range(ints(op[A] - op[A_STEP])[i]):
            column, value = entries[2 * entry], entries[2 * entry + 1]
            slot = counts[column]
            counts[column] = slot + 1
            words(out + column * pitch)[slot] = value << 32 | i


@_jit
def _wait_for_team(team: int, signals: int) -> None:
    """It spins, since a pass is shorter than waking a sleeping thread."""
    current, spins = cpu.latest(signals + 8 * ROUND), 0
    if (cpu.increment(signals + 8 * ARRIVED) + 1) % team == 0:
        cpu.increment(signals + 8 * ROUND)
    while cpu.latest(signals + 8 * ROUND) == current and not cpu.latest(signals + 8 * ABANDONED):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()


@_jit
def orthonormalise(address: int, rows: int, columns: int, scratch: int) -> None:
    """Gram-Schmidt on the columns of a float64 matrix. `scratch` has room for one row."""
    largest = 0.0
    for j in range(columns):
        dots, rest = doubles(scratch), columns - j
        for k in range(rest):
            dots[k] = 0
        for at in range(address + 8 * j, address + 8 * rows * columns, 8 * columns):
            cells = doubles(at)
            value = cells[0]
            for k in range(rest if value else 0):  # many pixels are blank in all images
                dots[k] += value * cells[k]
        largest = max(largest, dots[0])
        scale = 1 / np.sqrt(dots[0]) if dots[0] > 1e-10 * largest else 0.0
        for at in range(address + 8 * j, address + 8 * rows * columns, 8 * columns):
            cells = doubles(at)
            value = scale * cells[0]
            for k in range(rest if value else 0):
                cells[k] -= scale * value * dots[k]
            cells[0] = value
