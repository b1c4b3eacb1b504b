"""The machine code that reads a batch of the caller's input, and that writes a batch of a result.

A `FeedRecord` says where the caller's array is. An input's rows may be bytes or floats, and may
be chosen from all over that array. The kernels after this one get them as float32.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BIT,
    BYTE,
    FLOAT,
    INT,
    INTS,
    VOID,
    Builder,
    Source,
    Value,
)
from digitlab.models.kernels.generate.calls import KernelArguments, begin_kernel
from digitlab.models.kernels.generate.vectors import Vector
from digitlab.models.kernels.generate.words import WORD, Word
from digitlab.models.kernels.memory import (
    CACHE_LINE,
    COUNT_SIZE,
    ENTRY_SIZE,
    FLOAT_SIZE,
    LANES,
    PANEL,
)
from digitlab.models.kernels.program_layout import WORD_SIZE, FeedRecord, ReadRecord, WriteRecord

_ROWS_AHEAD = 3  # a row is fetched into the cache so many rows before it is read


def build_read(lists_nonzero: bool) -> Source:
    """Convert this step's rows of an input to floats, and list the nonzero ones if asked to."""
    code, given, read = begin_kernel(ReadRecord)
    feed = code.read_record(read.feed, FeedRecord)
    with _each_input_row(code, given, read, feed) as (i, row):
        stored_row = read.dense.address + i * read.dense.row_stride
        floats = code.choose(read.dense.address != 0, stored_row, given.scratch)
        with code.if_else(feed.item_size == 1) as (of_bytes, of_floats):
            with of_bytes:
                _convert(code, feed, BYTE, row, read.columns, floats)
            with of_floats:
                _convert(code, feed, FLOAT, row, read.columns, floats)
        if lists_nonzero:
            entries, counts = read.sparse
            count = list_nonzero(
                code, floats, read.columns, entries.address + i * entries.row_stride
            )
            code.write(counts.address + i * COUNT_SIZE, code.trunc(count, INT))
    return code.finished(unroll=False)


def build_write() -> Source:
    """Copy a result's rows to the caller's array, except those that only fill up a last batch."""
    code, given, write = begin_kernel(WriteRecord)
    feed = code.read_record(write.feed, FeedRecord)
    rows_before, values = given.step * write.rows, code.read_word(feed.values)
    with code.loop(*given.my_range(write.rows.at_most(feed.rows - rows_before))) as i:
        out = values + (rows_before + i) * write.columns * FLOAT_SIZE
        code.copy(out, write.source.address + i * write.source.row_stride, write.columns)
    return code.finished(unroll=False)


@contextmanager
def _each_input_row(
    code: Builder, given: KernelArguments, read: Any, feed: Any
) -> Iterator[tuple[Word, Word]]:
    """Loop over this thread's rows of the batch. Yield each one's number there, and its address."""
    values, chosen = code.read_word(feed.values), code.read_word(feed.chosen)
    row_size = read.columns * feed.item_size

    def address_of(i: Word) -> Word:
        position = (given.step * read.rows + i).at_most(feed.rows - 1)  # the last row is repeated
        row = code.read_word(chosen + position * WORD_SIZE)
        return values + row.at_least(0).at_most(feed.stored_rows - 1) * row_size

    with code.loop(*given.my_range(read.rows)) as i:
        upcoming = address_of(i + _ROWS_AHEAD)  # the CPU cannot guess where shuffled rows lie
        with code.loop(upcoming, upcoming + row_size, CACHE_LINE) as line:
            to_read, into_second_cache, as_data = INT(0), INT(2), INT(1)
            pointer = code.inttoptr(line, BYTE.as_pointer())
            code.intrinsic("prefetch.p0", pointer, to_read, into_second_cache, as_data, result=VOID)
        yield i, address_of(i)


def _convert(code: Builder, feed: Any, kind: Value, row: Word, columns: Word, out: Word) -> None:
    """Write a row of numbers of this type as floats, scaled and thresholded as `Pixels` says."""
    item_size = 1 if kind == BYTE else FLOAT_SIZE
    divides = code.fcmp_ordered("!=", feed.full, FLOAT(1))
    has_threshold = code.fcmp_ordered(">", feed.threshold, FLOAT(-math.inf))
    # The row's end is read number by number, because the caller's memory may end there.
    in_vectors = columns // LANES * LANES
    for start, stop, lanes in ((0, in_vectors, LANES), (in_vectors, columns, 1)):
        with code.loop(start, stop, lanes) as j:
            numbers = code.read(row + j * item_size, ir.VectorType(kind, lanes))
            if kind == BYTE:
                numbers = code.uitofp(numbers, ir.VectorType(FLOAT, lanes))
            pixels = Vector(code, numbers)
            scaled = code.select(divides, (pixels / code.splat(feed.full, lanes)).value, numbers)
            binary = pixels.like(scaled) > code.splat(feed.threshold, lanes)
            code.write(out + j * FLOAT_SIZE, code.select(has_threshold, binary.value, scaled))


def list_nonzero(code: Builder, row: Word, columns: Word, entries: Word) -> Word:
    """Write an entry (see `SparseView`) for each float of a row that is not 0. Return how many."""
    end = code.variable(entries)
    lanes = LANES if native.has_avx512() else PANEL
    with code.loop(0, columns, lanes) as first:
        values = code.read(row + first * FLOAT_SIZE, ir.VectorType(FLOAT, lanes))
        indices = ir.VectorType(INT, lanes)(list(range(lanes)))
        indices = code.add(code.splat(code.trunc(first, INT), lanes), indices)
        in_row = code.icmp_signed("<", indices, code.splat(code.trunc(columns, INT), lanes))
        is_listed = code.and_(in_row, code.fcmp_unordered("!=", values, values.type(None)))
        if native.has_avx512():
            _append_at_once(code, end, indices, values, is_listed)
        else:
            _append_one_by_one(code, end, row, first, is_listed)
    return (code.load_word(end) - entries) // ENTRY_SIZE


def _append_at_once(
    code: Builder, end: Value, indices: Value, values: Value, is_listed: Value
) -> None:
    """AVX-512 has an instruction that moves the listed lanes to the front of a vector."""
    indices, values = (
        code.intrinsic("experimental.vector.compress.v16i32", each, is_listed, INTS(ir.Undefined))
        for each in (indices, code.bitcast(values, INTS))
    )
    in_pairs = [lane + side for lane in range(LANES) for side in (0, LANES)]
    code.write(code.load(end), code.shuffled(indices, values, in_pairs))
    count = Word(code, code.ctpop(code.zext(code.bitcast(is_listed, ir.IntType(LANES)), WORD)))
    code.store(code.load_word(end) + count * ENTRY_SIZE, end)


def _append_one_by_one(code: Builder, end: Value, row: Word, first: Word, is_listed: Value) -> None:
    """Go through the set bits of `is_listed`, which stand for the 64 columns from `first` on."""
    remaining = code.variable(code.bitcast(is_listed, WORD))
    with code.repeat_while(lambda: code.load_word(remaining) != 0):
        bits, entry = code.load_word(remaining), code.load_word(end)
        column = first + code.cttz(bits, BIT(1))
        code.write(entry, code.trunc(column, INT))
        code.write(entry + FLOAT_SIZE, code.read(row + column * FLOAT_SIZE, FLOAT))
        code.store(entry + ENTRY_SIZE, end)
        code.store(bits & (bits - 1), remaining)  # without its lowest bit
