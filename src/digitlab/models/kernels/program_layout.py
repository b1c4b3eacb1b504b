"""The layout of a program in memory. It is defined here and nowhere else.

A program is a table of 64-bit *words*. It lists *kernels*, each of which is one pass over memory.
For each kernel the table has a `Header`, and then a *record* with that kernel's sizes and
addresses. `run/encoding.py` writes these records, and the code of `generate/` reads them by the
same field names. So a field can be added or moved by editing this module alone.

A *panel* is 64 columns of a matrix. A *chain* is a run of kernels that one thread applies to a
small *group* of images before it takes the next group. All sizes and strides are in bytes, and a
field called `code` is the address of a generated function.
"""

import struct
from functools import cache, lru_cache
from typing import Any, NamedTuple

WORD_SIZE = 8
# A matrix product is computed this many rows at a time. So few rows stay in the fastest cache until
# the loop's instructions use them.
BLOCK_ROWS = 40
TILE_ROWS = 5  # the sums for this many rows of a product fit in the CPU's registers together

# The threads of a run share three counters, called the signals. These are their offsets in bytes,
# which give each counter a cache line to itself. ARRIVED counts the threads' arrivals at barriers,
# BARRIERS_PASSED counts the barriers that all have reached, and STOP is set to end the run early.
ARRIVED, BARRIERS_PASSED, STOP = 0, 128, 256
SIGNALS_SIZE = STOP + WORD_SIZE

_WORD = struct.Struct("q")


class Header(NamedTuple):
    """What comes before each kernel's record in the table."""

    code: int  # the kernel's function, which takes `KernelArguments`
    size: int  # the bytes from this header to the next


class ViewRecord(NamedTuple):
    """Where a matrix lies in memory.

    For a given group of images and a given thread, the matrix begins at address + group *
    group_stride + thread * thread_stride.
    """

    address: int = 0
    row_stride: int = 0
    panel_stride: int = 0
    group_stride: int = 0  # in a chain, from one group of images to the next
    thread_stride: int = 0  # from one thread's copy to the next, or 0 if the threads share one


class SparseRecord(NamedTuple):
    """Where a sparse matrix lies: each row's list of nonzero entries, and each list's length."""

    entries: ViewRecord = ViewRecord()
    counts: ViewRecord = ViewRecord()


class ProductRecord(NamedTuple):
    """The matrix product left @ right of a fused loop."""

    depth: int = 0  # the number of terms in each sum. It is 0 if the loop has no product
    code: int = 0  # computes a whole panel
    last_code: int = 0  # computes the last panel, which may be narrower
    left: ViewRecord = ViewRecord()  # the left factor or, if that is sparse, its entries
    left_column_stride: int = 0
    left_counts: ViewRecord = ViewRecord()  # if the left factor is sparse, its rows' entry counts
    right: ViewRecord = ViewRecord()


class LoopRecord(NamedTuple):
    """A fused loop, which applies elementwise instructions to each cell of a matrix.

    In the table, this record is followed by a `ViewRecord` for each matrix that the instructions
    load or store, and then by one word for each of their constants.
    """

    rows: int  # in a chain, the rows of a single image
    columns: int
    code: int  # carries out the instructions for a whole panel
    last_code: int  # carries them out for the last panel, which may be narrower
    row_count: int  # if the loop visits only a list of rows, the address of its length. Otherwise 0
    product: ProductRecord


class ChainRecord(NamedTuple):
    """A chain. In the table it is followed by its member kernels, each with a header and record."""

    images: int  # in the whole batch
    group: int  # how many images a thread takes through the members at once
    size: int  # the bytes that the members take in the table


class ReadRecord(NamedTuple):
    """The kernel that reads a batch of an input, and stores it as a dense or a sparse matrix."""

    feed: int  # the address of a FeedRecord
    rows: int
    columns: int
    dense: ViewRecord  # its address is 0 if only the sparse form is wanted
    sparse: SparseRecord


class WriteRecord(NamedTuple):
    """The kernel that copies a batch of a result to the caller's array."""

    feed: int  # the address of a FeedRecord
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
    """The kernel that transposes a sparse matrix."""

    rows: int  # of the source
    columns: int
    source: SparseRecord
    out: SparseRecord


class FeedRecord(NamedTuple):
    """Where the caller's NumPy array for one input or one result is.

    These records are kept outside the table, because they change with each call.
    """

    values: int  # the address of the array's pointer to its data
    rows: int  # how many rows to read or write, over all batches
    chosen: int = 0  # like `values`, for the array of the row numbers to read
    stored_rows: int = 0  # how many rows the array has
    item_size: int = 0  # 1 for uint8, and 4 for float32
    full: float = 1.0  # each number that is read is divided by this
    threshold: float = 0.0  # unless it is -inf, a number becomes 1 above it and 0 otherwise


@cache
def struct_format(record: Any) -> str:
    """The `struct` format of a type of record: "q" for each int field, and "d" for each float.

    A field that is itself a record contributes that record's format.
    """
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
    """A record as bytes, with a word for each number. A nested record is packed in its place."""
    kind = record.__class__
    words = struct_format(kind)
    if len(words) == len(record):  # all its fields are numbers
        return struct.pack(words, *record)
    fields = zip(record, kind.__annotations__.values(), strict=True)
    return b"".join(
        [_WORD.pack(value) if field is int else packed(value) for value, field in fields]
    )
