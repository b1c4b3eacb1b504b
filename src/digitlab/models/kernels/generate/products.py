"""The machine code of matrix products, out = left @ right.

A product is computed in *tiles*. A tile is a few rows of `out` by a few vectors of columns, and is
small enough for its sums to stay in the CPU's registers. The tiles' size depends on the CPU. But
each sum always adds its terms in index order, so the result has the same bits on every CPU.

A *panel* is 64 columns of a matrix. The *depth* is the number of terms in each sum. A sparse matrix
lists the nonzero cells of each row as *entries*, each with a column number and a value.

`code` is the `Builder` that the instructions are written to. `code.at(start, i, stride)` is start +
i * stride.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BYTE,
    ENTRY_VALUE_OFFSET,
    FLOAT,
    FLOATS,
    INT,
    Builder,
    Source,
    Value,
    zeros,
)
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import (
    COUNT_SIZE,
    ENTRY_SIZE,
    FLOAT_SIZE,
    LANES,
    PANEL,
    ceil_div,
)
from digitlab.models.kernels.program_layout import TILE_ROWS

Address = Callable[..., Value]  # a function that takes indices, and gives an address
_BYTES = ir.VectorType(BYTE, LANES)
_MOST_TILE_ROWS = 12


class ProductArguments(NamedTuple):
    """The arguments of a product's code, which computes some rows of one panel of `out`."""

    left: Value  # the address of its first row, or of that row's entries if it is sparse
    left_row_stride: Value
    left_column_stride: Value
    left_counts: Value  # if `left` is sparse, the address of each row's number of entries
    right: Value
    right_row_stride: Value
    depth: Value
    rows: Value
    out: Value  # the address of the result, in which each row takes the room of a whole panel


def register_lanes() -> int:
    """How many floats are computed at once: 16 on a CPU with AVX-512, and otherwise 8."""
    return 16 if native.has_avx512() else 8


def build_product(sparse: bool, of_bytes: bool, width: int) -> Source:
    """The code for some rows of left @ right, where `right` is a panel of `width` columns.

    With `sparse`, the left factor is a sparse matrix. With `of_bytes`, the right factor holds
    uint8. Rows are computed in tiles of `TILE_ROWS`, and any that are left over one at a time.
    """
    writer = _ProductWriter(of_bytes)
    code, rows = writer.code, writer.given.rows
    write_tile = writer.sparse_tile if sparse else writer.dense_tile
    columns = width if native.has_avx512() else LANES  # of a tile, to fit the registers
    tiled_rows: Value = 0
    # Without AVX-512 a tile is narrow, and each tile across would read the same sparse entries
    # again. So in that case all rows are computed one at a time, in their full width.
    if native.has_avx512() or not sparse:
        tiled_rows = rows - rows % TILE_ROWS
        with code.loop(0, width, columns) as column, code.loop(0, tiled_rows, TILE_ROWS) as top:
            write_tile(top, TILE_ROWS, column, columns)
    with code.loop(tiled_rows, rows) as top:
        write_tile(top, 1, 0, width)
    return code.finished(unroll=not (sparse and native.has_avx512()))


class _ProductWriter:
    """Writes the code for the tiles of a product.

    A tile has `height` rows from row `top` on, and `columns` columns from `column` on.
    """

    def __init__(self, of_bytes: bool) -> None:
        self.code = Builder.of_function(len(ProductArguments._fields))
        self.given, self.of_bytes = ProductArguments(*self.code.arguments), of_bytes

    def dense_tile(self, top: Word, height: int, column: Value, columns: int) -> None:
        """Compute one tile for a dense left factor: add left[i, k] * right[k] for each k."""
        code, given = self.code, self.given
        sums = _zero_sums(code, FLOATS, height, columns // LANES)
        with code.upto(given.depth) as k:
            right = self._right_vectors(k, column, columns)
            for i, row_sums in enumerate(sums):
                left = given.left + (top + i) * given.left_row_stride + k * given.left_column_stride
                _add_terms(code, row_sums, left, right)
        self._write_tile(sums, top, column)

    def sparse_tile(self, top: Word, height: int, column: Value, columns: int) -> None:
        """Compute one tile for a sparse left factor: add value * right[column] for each entry.

        The first entry of every row is added, then the second of every row, and so on until the
        shortest row ends. The remaining entries are then added row by row.

        Taking turns is quicker for two reasons. The CPU can work on one row while an addition in
        another is still under way. And if several rows need the same row of the right factor, that
        row is still in the fastest cache.
        """
        code, given = self.code, self.given
        sums = _zero_sums(code, FLOATS, height, columns // LANES)
        starts = [given.left + (top + i) * given.left_row_stride for i in range(height)]
        counts = [
            code.read_word(given.left_counts + (top + i) * COUNT_SIZE, INT) for i in range(height)
        ]

        def add_entry(i: int, number: Word) -> None:
            entry = starts[i] + number * ENTRY_SIZE
            k = code.read_word(entry, INT)  # the entry's column, and so the right factor's row
            right = self._right_vectors(k, column, columns)
            _add_terms(code, sums[i], entry + ENTRY_VALUE_OFFSET, right)

        shortest_count = reduce(Word.at_most, counts)
        with code.upto(shortest_count) as number:
            for i in range(height):
                add_entry(i, number)
        if height > 1:  # a single row is its own shortest, and has no entries left
            for i in range(height):
                with code.loop(shortest_count, counts[i]) as number:
                    add_entry(i, number)
        self._write_tile(sums, top, column)

    def _right_vectors(self, k: Word, column: Value, columns: int) -> list[Value]:
        """Load `columns` numbers of the right factor's row k from `column` on, as float vectors."""
        code, row = self.code, self.given.right + k * self.given.right_row_stride
        starts = [column + offset for offset in range(0, columns, LANES)]
        if self.of_bytes:
            return [code.uitofp(code.read(row + j, _BYTES), FLOATS) for j in starts]
        return [code.read(row + j * FLOAT_SIZE, FLOATS) for j in starts]

    def _write_tile(self, sums: list[list[Value]], top: Word, column: Value) -> None:
        """Store a tile's sums in `out`, with the first sum at row `top` and this column."""
        for i, row_sums in enumerate(sums):
            cell = (top + i) * PANEL + column
            _write_sums(self.code, row_sums, self.given.out + cell * FLOAT_SIZE)


def multiply(
    code: Builder,
    shape: tuple[int, int],
    depths: list[Value],
    left: Address,
    right: Address,
    out: Address,
) -> None:
    """Write the code for a matrix product whose result has a `shape` that is known in advance.

    Row i of the result is the sum, over all k, of a number of the left factor times a row of the
    right factor. k is a tuple, with one index for each nested loop, and `depths` are the lengths of
    those loops. An ordinary product has one loop, and a sum over a 3 x 3 filter has [3, 3].

    The last three arguments are functions that give addresses: `left(i, *k)` of the number,
    `right(*k)` of the right factor's row, and `out(i)` of the result's row.
    """
    # The most vectors that a tile may have in a row, and in all. Each vector takes a register.
    most_across, most_in_tile = (4, 24) if native.has_avx512() else (2, 12)
    lanes = register_lanes()
    kind, vector_size = ir.VectorType(FLOAT, lanes), FLOAT_SIZE * lanes

    def tile(top: Word, height: int, vector: Word, width: int) -> None:
        """Compute `height` rows from `top` on, by `width` vectors from number `vector` on."""
        sums = _zero_sums(code, kind, height, width)
        with ExitStack() as loops:
            k = [loops.enter_context(code.upto(depth)) for depth in depths]
            row = code.at(right(*k), vector, vector_size)
            vectors = [code.read(code.at(row, j, vector_size), kind) for j in range(width)]
            for i, row_sums in enumerate(sums):
                _add_terms(code, row_sums, left(top + i, *k), vectors)
        for i, row_sums in enumerate(sums):
            _write_sums(code, row_sums, code.at(out(top + i), vector, vector_size))

    rows, columns = shape
    for across in _split_evenly(ceil_div(columns, lanes), most_across):
        most_rows = min(_MOST_TILE_ROWS, most_in_tile // across.step)
        with code.loop(across.start, across.stop, across.step) as vector:
            for down in _split_evenly(rows, most_rows):
                with code.loop(down.start, down.stop, down.step) as top:
                    tile(top, down.step, vector, across.step)


def _split_evenly(count: int, most: int) -> list[range]:
    """Split `count` items into the fewest pieces of at most `most`, with nearly equal lengths.

    Return a range for each length that occurs. The range gives the starts of those pieces, and its
    step is their length. For example, 10 items with `most` = 4 are split as 4 + 3 + 3, which gives
    [range(0, 4, 4), range(4, 10, 3)].
    """
    pieces = ceil_div(count, most)
    length, longer_pieces = divmod(count, pieces)
    border = longer_pieces * (length + 1)
    longer, shorter = range(0, border, length + 1), range(border, count, length)
    return [starts for starts in (longer, shorter) if starts]


def _zero_sums(code: Builder, kind: Value, height: int, width: int) -> list[list[Value]]:
    """Make a tile's sums: `height` rows of `width` variables, each a zero vector of type `kind`."""
    return [[code.variable(zeros(kind)) for _ in range(width)] for _ in range(height)]


def _add_terms(code: Builder, sums: list[Value], factor_address: Value, right: list[Value]) -> None:
    """Do sums[j] += factor * right[j] for each j. The factor is the float at `factor_address`."""
    factor = code.splat(code.read(factor_address, FLOAT), right[0].type.count)
    for total, vector in zip(sums, right, strict=True):
        code.store(code.multiply_add(factor, vector, code.load(total)), total)


def _write_sums(code: Builder, sums: list[Value], out: Value) -> None:
    """Store the vectors in the variables `sums` one after the other, from the address `out` on."""
    for j, total in enumerate(sums):
        vector = code.load(total)
        code.write(code.at(out, j, FLOAT_SIZE * vector.type.count), vector)
