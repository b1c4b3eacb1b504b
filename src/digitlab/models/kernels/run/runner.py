"""The native loop that takes each batch through a program's kernels. numba compiles it.

Every thread goes through the same table. It computes its share of each kernel's output, and then
waits for the others. Kernels whose code never varies are written here; the rest is generated, and
only called from here. Memory is reached by address: `floats(address)[i]` is the i-th float there.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from digitlab.models.kernels import program_layout as layout
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import Source
from digitlab.models.kernels.memory import (
    CACHE_LINE,
    COUNT_SIZE,
    ENTRY_SIZE,
    FLOAT_SIZE,
    LANES,
    PANEL,
)
from digitlab.models.kernels.program_layout import (
    ARRIVED,
    BARRIERS_PASSED,
    BLOCK_ROWS,
    STOP,
    TILE_ROWS,
    Opcode,
    size_of,
)
from digitlab.models.kernels.run import intrinsics as cpu
from digitlab.models.kernels.run.intrinsics import doubles, floats, ints, octets, words

F = TypeVar("F")
header_at = cpu.reader(layout.Header)
loop_at = cpu.reader(layout.LoopRecord)
call_at = cpu.reader(layout.CallRecord)
chain_at = cpu.reader(layout.ChainRecord)
read_at = cpu.reader(layout.ReadRecord)
write_at = cpu.reader(layout.WriteRecord)
matrices_at = cpu.reader(layout.MatrixRecord)
sparse_transpose_at = cpu.reader(layout.SparseTransposeRecord)
feed_at = cpu.reader(layout.FeedRecord)
HEADER_SIZE, LOOP_SIZE = size_of(layout.Header), size_of(layout.LoopRecord)
CALL_SIZE, CHAIN_SIZE = size_of(layout.CallRecord), size_of(layout.ChainRecord)

AVX512 = native.has_avx512()  # which has an instruction for listing a vector's nonzero lanes
# numba compiles a function once more for each literal that it is called with, but not for these.
ZERO: Any = np.int64(0)
ONE: Any = np.int64(1)
_SPINS_BEFORE_YIELDING = 4000
_yield_core = numba.types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", numba.int32()
)
_jit: Callable[[F], F] = numba.njit(
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    no_rewrites=True,
    _nrt=False,
)


def source_of(function: Any) -> Source:
    """One of the functions here in LLVM's language, for arguments that are all integers."""
    signature = (numba.int64,) * function.py_func.__code__.co_argcount
    function.compile(signature)
    entry = function.overloads[signature].fndesc.mangled_name
    return Source(function.inspect_llvm(signature), entry, unroll=False)  # numba has done that


@_jit
def run(
    table: int, scratch: int, scratch_size: int, steps: int, thread: int, threads: int, signals: int
) -> None:
    callers_mode = cpu.set_float_mode(-1, cpu.FLUSH_DENORMALS)
    scratch += thread * scratch_size
    at, step = table, ZERO
    while step < steps and not cpu.latest(signals + STOP):
        opcode, size = header_at(at)
        record = at + HEADER_SIZE
        if opcode == Opcode.END:
            at, step = table, step + 1
            continue
        if opcode == Opcode.LOOP:
            _loop(record, ZERO, ONE, thread, thread, threads, scratch, signals)
        elif opcode == Opcode.CHAIN:
            _chain(record, at + size, thread, threads, scratch, signals)
        elif opcode == Opcode.CALL:
            if thread == 0:
                cpu.call(call_at(record).code, record + CALL_SIZE, 0, 0, scratch, 1)
        elif opcode == Opcode.READ:
            _read(record, step, thread, threads, scratch)
        elif opcode == Opcode.WRITE:
            _write(record, step, thread, threads)
        elif opcode == Opcode.TRANSPOSE:
            _transpose(record, thread, threads)
        elif opcode == Opcode.SPARSE_TRANSPOSE:
            _transpose_sparse(record, thread)
        else:
            _reduce_rows(record, opcode, thread, threads)
        if threads > 1:
            _barrier(threads, signals)
        at += size
    cpu.set_float_mode(0, callers_mode)


@_jit
def _loop(
    at: int,
    group: int,
    images: int,
    thread: int,
    share: int,
    shares: int,
    scratch: int,
    signals: int,
) -> None:
    """One of so many shares of a fused loop. In a chain, that is for a group of so many images.

    A share is made of whole panels if it can be, so a thread keeps its weights in its own cache.
    """
    loop = loop_at(at)
    product, operands = loop.product, at + LOOP_SIZE
    left = product.left.address + thread * product.left.thread_stride
    counts = product.left_counts.address + thread * product.left_counts.thread_stride
    rows = ints(loop.row_count)[0] if loop.row_count else loop.rows * images
    columns = (loop.columns + LANES - 1) // LANES * LANES
    panels = (columns + PANEL - 1) // PANEL
    for turn in range(panels):
        # Listed rows go backwards, to begin with what the product has just left in the cache.
        panel = panels - 1 - turn if loop.row_count else turn
        width, is_last = min(PANEL, columns - panel * PANEL), panel == panels - 1
        top, bottom = 0, rows
        if shares > 1:
            cells_before = panel * PANEL * rows
            top = _border(rows * columns * share // shares - cells_before, width, rows)
            bottom = _border(rows * columns * (share + 1) // shares - cells_before, width, rows)
        while top < bottom and not cpu.latest(signals + STOP):
            count = bottom - top
            if product.depth:
                count = min(count, BLOCK_ROWS)
                cpu.call(  # with `ProductArguments`
                    product.last_code if is_last else product.code,
                    left + top * product.left.row_stride,
                    product.left.row_stride,
                    product.left_column_stride,
                    counts + top * COUNT_SIZE,
                    product.right.address + panel * product.right.panel_stride,
                    product.right.row_stride,
                    product.depth,
                    count,
                    scratch,
                )
            code = loop.last_code if is_last else loop.code  # it takes `LoopArguments`
            cpu.call(code, operands, group, thread, scratch, top, count, panel, width)
            top += count


@_jit
def _border(cell: int, width: int, rows: int) -> int:
    """The row at which a panel is cut between two threads: the tile's edge nearest to this cell."""
    if cell >= rows * width:
        return rows
    return min((max(cell, 0) // width + TILE_ROWS // 2) // TILE_ROWS * TILE_ROWS, rows)


@_jit
def _chain(at: int, end: int, thread: int, threads: int, scratch: int, signals: int) -> None:
    """A thread takes each of its groups of images through all the members."""
    chain = chain_at(at)
    groups = (chain.images + chain.group - 1) // chain.group
    for group in range(groups * thread // threads, groups * (thread + 1) // threads):
        images = min(chain.group, chain.images - group * chain.group)
        member = at + CHAIN_SIZE
        while member < end and not cpu.latest(signals + STOP):
            opcode, size = header_at(member)
            record = member + HEADER_SIZE
            if opcode == Opcode.CALL:  # with `CallArguments`
                cpu.call(call_at(record).code, record + CALL_SIZE, group, thread, scratch, images)
            else:
                _loop(record, group, images, thread, ZERO, ONE, scratch, signals)
            member += size


@_jit
def _read(at: int, step: int, thread: int, threads: int, scratch: int) -> None:
    """Turn this step's rows of an input into floats. Past the last row, that one is repeated."""
    read = read_at(at)
    feed, columns = feed_at(read.feed), read.columns
    values, chosen = words(feed.values)[0], words(words(feed.chosen)[0])
    full, threshold = np.float32(feed.full), np.float32(feed.threshold)
    row_size, last = columns * feed.item_size, feed.rows - 1
    for i in range(read.rows * thread // threads, read.rows * (thread + 1) // threads):
        position = step * read.rows + i
        soon = values + row_size * chosen[min(position + 3, last)]
        for line in range(0, row_size, CACHE_LINE):  # shuffled rows come from all over the memory
            cpu.prefetch(soon + line)
        row = values + row_size * min(max(chosen[min(position, last)], 0), feed.stored_rows - 1)
        dense = read.dense.address + i * read.dense.row_stride if read.dense.address else scratch
        if feed.item_size == 1:
            _convert(octets(row), columns, full, threshold, floats(dense))
        else:
            _convert(floats(row), columns, full, threshold, floats(dense))
        entries, counts = read.sparse
        if entries.address:
            out = entries.address + i * entries.row_stride
            ints(counts.address)[i] = _list_nonzero(dense, columns, out)


@_jit
def _convert(row: Any, columns: int, full: Any, threshold: Any, out: Any) -> None:
    for j in range(columns):
        value = np.float32(row[j]) if full == 1 else np.float32(row[j]) / full
        out[j] = value if threshold == -np.inf else np.float32(value > threshold)


@_jit
def _list_nonzero(row: int, columns: int, entries: int) -> int:
    """Write an entry for each float of the row that is not 0. Return how many there are."""
    out = entries
    for left in range(0, columns, PANEL):
        bits = cpu.nonzero_bits(row + FLOAT_SIZE * left)
        if columns - left < PANEL:
            bits &= (1 << (columns - left)) - 1
        if AVX512:
            for first in range(left, min(left + PANEL, columns), LANES):
                vector = row + FLOAT_SIZE * first
                out += ENTRY_SIZE * cpu.append_entries(vector, first, bits >> (first - left), out)
            continue
        while bits:
            column = left + cpu.lowest_bit(bits)
            ints(out)[0], floats(out)[1] = column, floats(row)[column]
            out, bits = out + ENTRY_SIZE, bits & (bits - 1)
    return (out - entries) // ENTRY_SIZE


@_jit
def _write(at: int, step: int, thread: int, threads: int) -> None:
    """Copy a result's rows to the caller's array, but for those that only fill up a last batch."""
    feed_address, rows, columns, source = write_at(at)
    feed = feed_at(feed_address)
    wanted = min(rows, feed.rows - step * rows)
    for i in range(wanted * thread // threads, wanted * (thread + 1) // threads):
        row = floats(source.address + i * source.row_stride)
        out = floats(words(feed.values)[0] + FLOAT_SIZE * columns * (step * rows + i))
        for j in range(columns):
            out[j] = row[j]


@_jit
def _reduce_rows(at: int, opcode: int, thread: int, threads: int) -> None:
    rows, columns, source, out = matrices_at(at)
    for i in range(rows * thread // threads, rows * (thread + 1) // threads):
        row = floats(source.address + i * source.row_stride)
        result = floats(out.address + i * out.row_stride)
        if opcode == Opcode.SUM:
            a = b = c = d = 0.0  # in float64, and four at a time
            for j in range(0, columns - 3, 4):
                a, b, c, d = a + row[j], b + row[j + 1], c + row[j + 2], d + row[j + 3]
            for j in range(columns - columns % 4, columns):
                a += row[j]
            result[0] = a + b + c + d
        else:
            sign = np.float32(1 if opcode == Opcode.MAX else -1)  # min(x) = -max(-x)
            largest, has_nan = np.float32(-np.inf), False
            for j in range(columns):
                value = sign * row[j]
                largest = value if value > largest else largest
                has_nan |= value != value
            result[0] = np.nan if has_nan else sign * largest


@_jit
def _transpose(at: int, thread: int, threads: int) -> None:
    rows, columns, source, out = matrices_at(at)
    blocks = (rows + LANES - 1) // LANES
    for block in range(blocks * thread // threads, blocks * (thread + 1) // threads):
        i = block * LANES
        for j in range(0, columns, LANES):
            across = j // PANEL * source.panel_stride + j % PANEL * FLOAT_SIZE
            down = i // PANEL * out.panel_stride + i % PANEL * FLOAT_SIZE
            start = source.address + i * source.row_stride + across
            target = out.address + j * out.row_stride + down
            cpu.transpose_block(start, source.row_stride, target, out.row_stride)


@_jit
def _transpose_sparse(at: int, thread: int) -> None:
    rows, columns, source, out = sparse_transpose_at(at)
    counts = ints(out.counts.address + thread * out.counts.thread_stride)
    lists = out.entries.address + thread * out.entries.thread_stride
    for column in range(columns):
        counts[column] = 0
    for i in range(rows):
        entries = ints(source.entries.address + i * source.entries.row_stride)
        for entry in range(ints(source.counts.address)[i]):
            column, value_bits = entries[2 * entry], entries[2 * entry + 1]
            count = counts[column]
            counts[column] = count + 1
            words(lists + column * out.entries.row_stride)[count] = value_bits << 32 | i


@_jit
def _barrier(threads: int, signals: int) -> None:
    """Wait for the other threads. It spins, since a kernel is shorter than waking a thread."""
    passed, spins = cpu.latest(signals + BARRIERS_PASSED), 0
    if (cpu.increment(signals + ARRIVED) + 1) % threads == 0:
        cpu.increment(signals + BARRIERS_PASSED)
    while cpu.latest(signals + BARRIERS_PASSED) == passed and not cpu.latest(signals + STOP):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()


@_jit
def orthonormalise(address: int, rows: int, columns: int, scratch: int) -> None:
    """Gram-Schmidt on the columns of a float64 matrix. `scratch` has room for one row."""
    largest = 0.0
    for j in range(columns):
        dots, rest = doubles(scratch), columns - j  # of column j with itself and the later ones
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
