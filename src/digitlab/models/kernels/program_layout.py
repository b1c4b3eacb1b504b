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
BLOCK_ROWS = 40  # so few rows of a product stay in the fastest cache until they are used
TILE_ROWS = 5  # so many rows of a product's sums fit in the registers

# The counters that a run's threads share, by their offsets. Each has a cache line to itself.
ARRIVED, BARRIERS_PASSED, STOP = 0, 128, 256
SIGNALS_SIZE = STOP + WORD_SIZE

_WORD = struct.Struct("q")


class Header(NamedTuple):
    code: int  # of the kernel, which takes `KernelArguments`
    size: int  # from this header to the next


class ViewRecord(NamedTuple):
    """A matrix begins at address + group * group_stride + thread * thread_stride."""

    address: int = 0
    row_stride: int = 0
    panel_stride: int = 0
    group_stride: int = 0  # in a chain, from one group of images to the next
    thread_stride: int = 0  # if each thread has a copy of its own


class SparseRecord(NamedTuple):
    entries: ViewRecord = ViewRecord()
    counts: ViewRecord = ViewRecord()


class ProductRecord(NamedTuple):
    depth: int = 0  # with 0 there is no product
    code: int = 0  # for a whole panel
    last_code: int = 0  # for the last panel, which may be narrower
    left: ViewRecord = ViewRecord()  # if it is sparse, its entries
    left_column_stride: int = 0
    left_counts: ViewRecord = ViewRecord()  # only if it is sparse
    right: ViewRecord = ViewRecord()


class LoopRecord(NamedTuple):
    """After it come a `ViewRecord` for each operand, and then a word for each constant."""

    rows: int  # in a chain, those of one image
    columns: int
    code: int
    last_code: int
    row_count: int  # if only listed rows are visited, the address of their number
    product: ProductRecord


class ChainRecord(NamedTuple):
    """After it come its members, each with a header and a record like any other kernel."""

    images: int
    group: int
    size: int  # of all the members


class ReadRecord(NamedTuple):
    feed: int  # the address of a FeedRecord
    rows: int
    columns: int
    dense: ViewRecord  # this or the next may have the address 0, and is then not wanted
    sparse: SparseRecord


class WriteRecord(NamedTuple):
    feed: int
    rows: int
    columns: int
    source: ViewRecord


class MatrixRecord(NamedTuple):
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
    """The caller's array for one input or result. These lie apart, and change with each call."""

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
    return WORD_SIZE * (1 if record in (int, float) else len(struct_format(record)))


@lru_cache(maxsize=256)  # the same views and empty records come up again and again
def packed(record: Any) -> bytes:
    """The record's bytes. Those of a record within it stand in its field's place."""
    kind = record.__class__
    if len(words := struct_format(kind)) == len(record):  # it has none within it
        return struct.pack(words, *record)
    fields = zip(record, kind.__annotations__.values(), strict=True)
    return b"".join([_WORD.pack(each) if field is int else packed(each) for each, field in fields])
