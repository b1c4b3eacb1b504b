"""The machine code that reads a batch of the caller's input, and that writes a batch of a result.

A `FeedRecord` says where the caller's array is. An input's rows may be bytes or floats, and may
be chosen from all over that array. The kernels after this one get them as float32.
"""

import math
from typing import Any

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BIT,
    BYTE,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    VOID,
    Builder,
    Source,
    Value,
)
from digitlab.models.kernels.generate.calls import begin_kernel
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
    feed, (entries, counts) = code.read_record(read.feed, FeedRecord), read.sparse
    values, chosen = code.read_word(feed.values), code.read_word(feed.chosen)
    row_size = read.columns * feed.item_size

    def address_of_row(i: Word) -> Word:
        """Where row i of the batch is in the caller's array. Its last row fills up a last batch."""
        position = (given.step * read.rows + i).at_most(feed.rows - 1)
        row = code.read_word(chosen + position * WORD_SIZE)
        return values + row.at_least(0).at_most(feed.stored_rows - 1) * row_size

    with code.loop(*given.my_range(read.rows)) as i:
        _prefetch(code, address_of_row(i + _ROWS_AHEAD), row_size)  # shuffled rows lie anywhere
        row = address_of_row(i)
        readable = values + feed.stored_rows * row_size - row
        stored_row = read.dense.address + i * read.dense.row_stride
        floats = code.choose(read.dense.address != 0, stored_row, given.scratch)
        with code.if_else(feed.item_size == 1) as (of_bytes, of_floats):
            with of_bytes:
                _convert(code, feed, BYTE, row, readable, read.columns, floats)
            with of_floats:
                _convert(code, feed, FLOAT, row, readable, read.columns, floats)
        if lists_nonzero:
            out = entries.address + i * entries.row_stride
            with code.if_then(given.parts > 1):  # other threads have the next row's old entries
                usual_size = read.columns * ENTRY_SIZE // 4
                _prefetch(code, out + entries.row_stride, usual_size, to_write=True)
            count = _list_nonzero(code, floats, read.columns, out)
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


def _prefetch(code: Builder, start: Word, size: Word, to_write: bool = False) -> None:
    """Ask the CPU to bring this many bytes into its cache, without waiting for them."""
    with code.loop(start, start + size, CACHE_LINE) as line:
        access, into_fastest_cache, as_data = INT(int(to_write)), INT(3), INT(1)
        pointer = code.inttoptr(line, BYTE.as_pointer())
        code.intrinsic("prefetch.p0", pointer, access, into_fastest_cache, as_data, result=VOID)


def _convert(
    code: Builder, feed: Any, kind: Value, row: Word, readable: Word, columns: Word, out: Word
) -> None:
    """Write a row of numbers of this type as floats, scaled and thresholded as `Pixels` says.

    The caller's array ends `readable` bytes after the row's start. Where a last vector would pass
    that end, the numbers are read one by one.
    """
    item_size = 1 if kind == BYTE else FLOAT_SIZE
    has_threshold = code.fcmp_ordered(">", feed.threshold, FLOAT(-math.inf))
    in_vectors = columns.at_most(readable // item_size // LANES * LANES)

    def convert_columns(start: Value, stop: Word, lanes: int, divides: bool) -> None:
        with code.loop(start, stop, lanes) as j:
            numbers = code.read(row + j * item_size, ir.VectorType(kind, lanes))
            if kind == BYTE:
                numbers = code.uitofp(numbers, ir.VectorType(FLOAT, lanes))
            if divides:
                numbers = code.fdiv(numbers, code.splat(feed.full, lanes))
            binary = Vector(code, numbers) > code.splat(feed.threshold, lanes)
            code.write(out + j * FLOAT_SIZE, code.select(has_threshold, binary.value, numbers))

    with code.if_else(code.fcmp_ordered("!=", feed.full, FLOAT(1))) as branches:
        for divides, branch in zip((True, False), branches, strict=True):  # dividing is slow
            with branch:
                convert_columns(0, in_vectors, LANES, divides)
                convert_columns(in_vectors, columns, 1, divides)


def _list_nonzero(code: Builder, row: Word, columns: Word, entries: Word) -> Word:
    """Write an entry (see `SparseView`) for each float of a row that is not 0. Return how many."""
    end = code.variable(entries)
    list_all = _list_by_vectors if native.has_avx512() else _list_by_bits
    list_all(code, row, columns, end)
    return (code.load_word(end) - entries) // ENTRY_SIZE


def _list_by_vectors(code: Builder, row: Word, columns: Word, end: Value) -> None:
    """Append entries at the address in `end`, with AVX-512's instruction for picking lanes."""
    with code.loop(0, columns, LANES) as first:
        values = code.read(row + first * FLOAT_SIZE, FLOATS)
        indices = code.add(code.splat(code.trunc(first, INT)), INTS(list(range(LANES))))
        in_row = code.icmp_signed("<", indices, code.splat(code.trunc(columns, INT)))
        is_listed = code.and_(in_row, code.fcmp_unordered("!=", values, FLOATS(None)))
        picked = [
            code.intrinsic("experimental.vector.compress.v16i32", v, is_listed, INTS(ir.Undefined))
            for v in (indices, code.bitcast(values, INTS))
        ]
        in_pairs = [lane + side for lane in range(LANES) for side in (0, LANES)]
        code.write(code.load(end), code.shuffled(picked[0], picked[1], in_pairs))
        count = code.ctpop(code.zext(code.bitcast(is_listed, ir.IntType(LANES)), WORD))
        code.store(code.at(code.load(end), count, ENTRY_SIZE), end)


def _list_by_bits(code: Builder, row: Word, columns: Word, end: Value) -> None:
    """Append entries at the address in `end`, from a word with a bit for each of 64 columns."""
    with code.loop(0, columns, PANEL) as first:
        values = code.read(row + first * FLOAT_SIZE, ir.VectorType(FLOAT, PANEL))
        nonzero = code.bitcast(code.fcmp_unordered("!=", values, values.type(None)), WORD)
        in_row = code.lshr(WORD(-1), (first + PANEL - columns).at_least(0))
        remaining = code.variable(code.and_(nonzero, in_row))
        with code.repeat_while(lambda: code.load_word(remaining) != 0):
            bits, entry = code.load_word(remaining), code.load_word(end)
            column = first + code.cttz(bits, BIT(1))
            code.write(entry, code.trunc(column, INT))
            code.write(entry + FLOAT_SIZE, code.read(row + column * FLOAT_SIZE, FLOAT))
            code.store(entry + ENTRY_SIZE, end)
            code.store(bits & (bits - 1), remaining)  # without its lowest bit
