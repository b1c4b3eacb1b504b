"""The machine code that reads a batch of the caller's input, and that writes a batch of a result.

A *feed* is one of the caller's arrays, and a `FeedRecord` says where it is. An input holds bytes or
floats, and comes with a list of the rows to read. Reading converts those rows to float32 for the
later kernels. It can also store a row in sparse form, as a list of *entries*. An entry is the int32
column number and the float32 value of one nonzero cell.
"""

import math
from typing import Any

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BIT,
    BYTE,
    ENTRY_VALUE_OFFSET,
    FLOAT,
    FLOATS,
    INT,
    INTS,
    VOID,
    Builder,
    Source,
    Value,
    zeros,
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

_ROWS_AHEAD = 3  # a row is fetched into the cache this many rows before it is read
_COLUMNS_PER_ENTRY = 4  # in a typical sparse row, about one cell in four is not 0


def build_read(lists_nonzero: bool) -> Source:
    """The kernel that converts this step's rows of an input to floats.

    With `lists_nonzero`, the kernel also writes each row's entries and their number. If only the
    entries are wanted, the floats go to the thread's scratch memory.
    """
    code, given, read = begin_kernel(ReadRecord)
    feed, (entries, counts) = code.read_record(read.feed, FeedRecord), read.sparse
    values, chosen = code.read_word(feed.values), code.read_word(feed.chosen)
    row_size = read.columns * feed.item_size

    def address_of_row(i: Word) -> Word:
        """The address of the batch's row i in the caller's array.

        If the last batch has too few rows, the input's last row is repeated to fill it.
        """
        position = (given.step * read.rows + i).at_most(feed.rows - 1)
        row = code.read_word(chosen + position * WORD_SIZE)
        return values + row.at_least(0).at_most(feed.stored_rows - 1) * row_size

    with code.loop(*given.my_range(read.rows)) as i:
        # The rows may be shuffled, so the CPU cannot guess which of them to fetch next.
        _prefetch(code, address_of_row(i + _ROWS_AHEAD), row_size)
        row = address_of_row(i)
        readable = values + feed.stored_rows * row_size - row
        stored_row = read.dense.address + i * read.dense.row_stride
        floats = code.choose(read.dense.address != 0, stored_row, given.scratch)
        with code.if_else(feed.item_size == 1) as (of_bytes, of_floats):
            with of_bytes:
                _convert_row(code, feed, BYTE, row, readable, read.columns, floats)
            with of_floats:
                _convert_row(code, feed, FLOAT, row, readable, read.columns, floats)
        if lists_nonzero:
            out = entries.address + i * entries.row_stride
            # Other threads read the last step's entries, and still have that memory in their
            # caches. Getting it back is slow, so the next row's memory is asked for early.
            with code.if_then(given.parts > 1):
                usual_size = read.columns * ENTRY_SIZE // _COLUMNS_PER_ENTRY
                _prefetch(code, out + entries.row_stride, usual_size, to_write=True)
            count = _list_nonzero(code, floats, read.columns, out)
            code.write(counts.address + i * COUNT_SIZE, code.trunc(count, INT))
    return code.finished(unroll=False)


def build_write() -> Source:
    """The kernel that copies this step's rows of a result to the caller's array.

    If the last batch was filled up with repeated rows, the results for those rows are not copied.
    """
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


def _convert_row(
    code: Builder, feed: Any, kind: Value, row: Word, readable: Word, columns: Word, out: Word
) -> None:
    """Convert the `columns` numbers at the address `row` to floats, and store them at `out`.

    The numbers are of type `kind`, which is BYTE or FLOAT. Each is divided by `feed.full`. If the
    feed has a threshold, the number then becomes 1 if it is above the threshold, and otherwise 0.

    The numbers are read a vector at a time, which may run past the end of the row. But the caller's
    array ends `readable` bytes after `row`. Where a vector would pass that end, the numbers are
    read one by one.
    """
    item_size = 1 if kind == BYTE else FLOAT_SIZE
    has_threshold = code.fcmp_ordered(">", feed.threshold, FLOAT(-math.inf))
    vectors_end = columns.at_most(readable // item_size // LANES * LANES)

    def convert_columns(start: Value, stop: Word, lanes: int, divides: bool) -> None:
        with code.loop(start, stop, lanes) as j:
            numbers = code.read(row + j * item_size, ir.VectorType(kind, lanes))
            if kind == BYTE:
                numbers = code.uitofp(numbers, ir.VectorType(FLOAT, lanes))
            if divides:
                numbers = code.fdiv(numbers, code.splat(feed.full, lanes))
            binary = Vector(code, numbers) > code.splat(feed.threshold, lanes)
            code.write(out + j * FLOAT_SIZE, code.select(has_threshold, binary.value, numbers))

    # Dividing is slow, so there is a second copy of the loops for when the divisor is 1.
    with code.if_else(code.fcmp_ordered("!=", feed.full, FLOAT(1))) as branches:
        for divides, branch in zip((True, False), branches, strict=True):
            with branch:
                convert_columns(0, vectors_end, LANES, divides)
                convert_columns(vectors_end, columns, 1, divides)


def _list_nonzero(code: Builder, row: Word, columns: Word, entries: Word) -> Word:
    """Write an entry for each nonzero float of a row, from `entries` on. Return their number."""
    end = code.variable(entries)
    append_entries = (
        _list_nonzero_with_avx512 if native.has_avx512() else _list_nonzero_with_bit_mask
    )
    append_entries(code, row, columns, end)
    return (code.load_word(end) - entries) // ENTRY_SIZE


def _list_nonzero_with_avx512(code: Builder, row: Word, columns: Word, end: Value) -> None:
    """Append an entry for each nonzero float of a row, 16 columns at a time.

    The variable `end` holds the address for the next entry, and is moved on. AVX-512's compress
    instruction moves the nonzero lanes to the front of a vector. All 16 lanes are stored as
    entries, but `end` moves only past the nonzero ones.
    """
    with code.loop(0, columns, LANES) as first:
        values = code.read(row + first * FLOAT_SIZE, FLOATS)
        indices = code.add(code.splat(code.trunc(first, INT)), INTS(list(range(LANES))))
        in_row = code.icmp_signed("<", indices, code.splat(code.trunc(columns, INT)))
        is_listed = code.and_(in_row, code.fcmp_unordered("!=", values, zeros(FLOATS)))
        kept_columns, kept_values = [
            code.intrinsic("experimental.vector.compress.v16i32", v, is_listed, INTS(ir.Undefined))
            for v in (indices, code.bitcast(values, INTS))
        ]
        interleaved = [lane + side for lane in range(LANES) for side in (0, LANES)]
        code.write(code.load(end), code.shuffled(kept_columns, kept_values, interleaved))
        listed_bits = code.zext(code.bitcast(is_listed, ir.IntType(LANES)), WORD)
        count = code.ctpop(listed_bits)  # the number of bits that are 1
        code.store(code.at(code.load(end), count, ENTRY_SIZE), end)


def _list_nonzero_with_bit_mask(code: Builder, row: Word, columns: Word, end: Value) -> None:
    """Append an entry for each nonzero float of a row, 64 columns at a time.

    The variable `end` holds the address for the next entry, and is moved on. The 64 floats are
    compared with 0, which gives a mask with one bit for each. The loop then visits the bits that
    are 1, from the lowest to the highest.
    """
    all_bits, is_never_zero = WORD(-1), BIT(1)
    with code.loop(0, columns, PANEL) as first:
        values = code.read(row + first * FLOAT_SIZE, ir.VectorType(FLOAT, PANEL))
        nonzero = code.bitcast(code.fcmp_unordered("!=", values, zeros(values.type)), WORD)
        columns_past_end = (first + PANEL - columns).at_least(0)
        in_row = code.lshr(all_bits, columns_past_end)
        remaining = code.variable(code.and_(nonzero, in_row))
        with code.repeat_while(lambda: code.load_word(remaining) != 0):
            bits, entry = code.load_word(remaining), code.load_word(end)
            column = first + code.cttz(bits, is_never_zero)  # cttz finds the lowest 1 bit
            code.write(entry, code.trunc(column, INT))
            code.write(entry + ENTRY_VALUE_OFFSET, code.read(row + column * FLOAT_SIZE, FLOAT))
            code.store(entry + ENTRY_SIZE, end)
            code.store(bits & (bits - 1), remaining)  # clears the lowest 1 bit
