"""The layout of a program in memory. It is defined here and nowhere else.

A program is a table of 64-bit words. For each kernel it has a `Header`, and then the record of that
kind of kernel. `run/encoding.py` writes these records, and the code of `generate/` reads them by
the same field names, so a field can be added or moved here alone.

All sizes and strides are in bytes, and `code` is the address of a generated function.
"""

import struct
from functools import cache, lru_cache
from typing import Any, NamedTuple

WORD_SIZE = 8
BLOCK_ROWS = (
    40  # of a product, computed at once. They stay in the fastest cache until they are used
)
TILE_ROWS = 5  # of a product, whose sums fit in the registers together

# The counters that a run's threads share, by their offsets. Each has a cache line to itself.
ARRIVED, BARRIERS_PASSED, STOP = 0, 128, 256
SIGNALS_SIZE = STOP + WORD_SIZE

_WORD = struct.Struct("q")


class Header(NamedTuple):
    """What comes before each kernel's record in the table."""

    code: int  # of the kernel, which takes `KernelArguments`
    size: int  # from this header to the next


class ViewRecord(NamedTuple):
    """Where a matrix is. It begins at address + group * group_stride + thread * thread_stride."""

    address: int = 0
    row_stride: int = 0
    panel_stride: int = 0
    group_stride: int = 0  # in a chain, from one group of images to the next
    thread_stride: int = 0  # if each thread has a copy of its own


class SparseRecord(NamedTuple):
    """Where the two parts of a `SparseView` are."""

    entries: ViewRecord = ViewRecord()
    counts: ViewRecord = ViewRecord()


class ProductRecord(NamedTuple):
    """The matrix product left @ right of a fused loop."""

    depth: int = 0  # the number of terms in each sum. With 0 there is no product
    code: int = 0  # for a whole panel
    last_code: int = 0  # for the last panel, which may be narrower
    left: ViewRecord = ViewRecord()  # if it is sparse, its entries
    left_column_stride: int = 0
    left_counts: ViewRecord = ViewRecord()  # only if it is sparse
    right: ViewRecord = ViewRecord()


class LoopRecord(NamedTuple):
    """A fused loop. It is followed by a `ViewRecord` for each operand and a word per constant."""

    rows: int  # in a chain, those of one image
    columns: int
    code: int  # of its instructions, for a whole panel
    last_code: int  # and for the last panel
    row_count: int  # if only listed rows are visited, the address of their number
    product: ProductRecord


class ChainRecord(NamedTuple):
    """A chain. It is followed by its members, each with a header like any other kernel."""

    images: int
    group: int  # how many images a thread takes through the members at once
    size: int  # of all the members


class ReadRecord(NamedTuple):
    """Reading a batch of an input."""

    feed: int  # the address of a FeedRecord
    rows: int
    columns: int
    dense: ViewRecord  # its address is 0 if only the sparse form is wanted
    sparse: SparseRecord


class WriteRecord(NamedTuple):
    """Writing a batch of a result to the caller's array."""

    feed: int
    rows: int
    columns: int
    source: ViewRecord


class MatrixRecord(NamedTuple):
    """A kernel from one dense matrix to another: a transpose, or a reduction of each row."""

    rows: int  # of the source
    columns: int
    source: ViewRecord
    out: ViewRecord


class SparseTransposeRecord(NamedTuple):
    rows: int  # of the source
    columns: int
    source: SparseRecord
    out: SparseRecord


class FeedRecord(NamedTuple):
    """The caller's array for one input or result.

    These records are not in the table, because they change with each call.
    """

    values: int  # the address of the pointer to its first number
    rows: int  # how many to read or write
    chosen: int = 0  # the address of the pointer to the numbers of the rows to read
    stored_rows: int = 0
    item_size: int = 0
    full: float = 1.0  # this and the next are as in `Pixels`
    threshold: float = 0.0


@cache
def struct_format(record: Any) -> str:
    """The record's words, in the notation of `struct`."""
    words = {int: "q", float: "d"}
    return "".join(
        words.get(kind) or struct_format(kind) for kind in record.__annotations__.values()
    )


@cache
def size_of(record: Any) -> int:
    """The bytes that a type of record takes, or a field of type int or float."""
    return WORD_SIZE * (1 if record in (int, float) else len(struct_format(record)))


@lru_cache(maxsize=256)  # the same views and empty records come up again and again
def packed(record: Any) -> bytes:
    """The record as bytes. The fields of a record within it take that record's place."""
    kind = record.__class__
    words = struct_format(kind)
    if len(words) == len(record):  # all its fields are numbers
        return struct.pack(words, *record)
    fields = zip(record, kind.__annotations__.values(), strict=True)
    return b"".join(
        [_WORD.pack(value) if field is int else packed(value) for value, field in fields]
    )
