"""The machine code of matrix products.

A product is computed in *tiles*: a few rows by a few vectors, whose sums stay in registers. The
tiles' size depends on the CPU, but each sum always runs in index order, so its bits do not.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import (
    BYTE,
    FLOAT,
    FLOATS,
    INT,
    Builder,
    Source,
    Value,
)
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import COUNT_SIZE, ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import TILE_ROWS

Address = Callable[..., Value]  # from indices to an address
_BYTES = ir.VectorType(BYTE, LANES)
_MOST_TILE_ROWS = 12


class ProductArguments(NamedTuple):
    """What a product's code is called with, for out = left @ right in one block."""

    left: Value  # if it is sparse, its entries
    left_row_stride: Value
    left_column_stride: Value
    left_counts: Value
    right: Value
    right_row_stride: Value
    depth: Value
    rows: Value
    out: Value  # its rows are a panel wide


def build_product(sparse: bool, of_bytes: bool, width: int) -> Source:
    """Some rows of left @ right, for a panel of `right` that has `width` columns.

    The left factor may be sparse, and the right one may be bytes.
    """
    writer = _ProductWriter(of_bytes)
    code, rows = writer.code, writer.given.rows
    write_tile = writer.sparse_tile if sparse else writer.dense_tile
    columns = width if native.has_avx512() else LANES  # as many as the registers hold
    tiled_rows: Value = 0
    if native.has_avx512() or not sparse:  # narrow tiles would read each sparse entry many times
        tiled_rows = rows - rows % TILE_ROWS
        with code.loop(0, width, columns) as column, code.loop(0, tiled_rows, TILE_ROWS) as top:
            write_tile(top, TILE_ROWS, column, columns)
    with code.loop(tiled_rows, rows) as top:
        write_tile(top, 1, 0, width)
    return code.finished(unroll=not (sparse and native.has_avx512()))


class _ProductWriter:
    """Writes the tiles of a product. A tile has `height` rows from `top`, and some columns."""

    def __init__(self, of_bytes: bool) -> None:
        self.code = Builder.of_function(len(ProductArguments._fields))
        self.given, self.of_bytes = ProductArguments(*self.code.arguments), of_bytes

    def dense_tile(self, top: Word, height: int, column: Value, columns: int) -> None:
        code, given = self.code, self.given
        sums = _zero_sums(code, FLOATS, height, columns // LANES)
        with code.upto(given.depth) as k:
            right = self._right_vectors(k, column, columns)
            for i, row_sums in enumerate(sums):
                left = given.left + (top + i) * given.left_row_stride + k * given.left_column_stride
                _add_terms(code, row_sums, left, right)
        self._write(sums, top, column)

    def sparse_tile(self, top: Word, height: int, column: Value, columns: int) -> None:
        """The rows take turns, entry by entry, until the shortest ends. Then each is finished.

        So no row waits for its last addition, and a row of the right factor that several of them
        need is still in the fastest cache.
        """
        code, given = self.code, self.given
        sums = _zero_sums(code, FLOATS, height, columns // LANES)
        starts = [given.left + (top + i) * given.left_row_stride for i in range(height)]
        counts = [
            code.read_word(given.left_counts + (top + i) * COUNT_SIZE, INT) for i in range(height)
        ]

        def add_entry(i: int, number: Word) -> None:
            entry = starts[i] + number * ENTRY_SIZE  # it names its row of the right factor
            right = self._right_vectors(code.read_word(entry, INT), column, columns)
            _add_terms(code, sums[i], entry + FLOAT_SIZE, right)

        in_all_rows = reduce(Word.at_most, counts)
        with code.upto(in_all_rows) as number:
            for i in range(height):
                add_entry(i, number)
        for i in range(height if height > 1 else 0):
            with code.loop(in_all_rows, counts[i]) as number:
                add_entry(i, number)
        self._write(sums, top, column)

    def _right_vectors(self, k: Word, column: Value, columns: int) -> list[Value]:
        """Load these columns of the right factor's row k, as floats."""
        code, row = self.code, self.given.right + k * self.given.right_row_stride
        starts = [column + offset for offset in range(0, columns, LANES)]
        if self.of_bytes:
            return [code.uitofp(code.read(row + j, _BYTES), FLOATS) for j in starts]
        return [code.read(row + j * FLOAT_SIZE, FLOATS) for j in starts]

    def _write(self, sums: list[list[Value]], top: Word, column: Value) -> None:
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
    """Write a product of a known shape, summed over each k of the nested loops `depths`.

    left(i, *k) is the address of a number, and right(*k) and out(i) are those of rows.
    """
    lanes, widest, registers = (16, 4, 24) if native.has_avx512() else (8, 2, 12)
    kind, size = ir.VectorType(FLOAT, lanes), FLOAT_SIZE * lanes

    def tile(top: Word, height: int, vector: Word, width: int) -> None:
        sums = _zero_sums(code, kind, height, width)
        with ExitStack() as loops:
            k = [loops.enter_context(code.upto(depth)) for depth in depths]
            row = code.at(right(*k), vector, size)
            vectors = [code.read(code.at(row, j, size), kind) for j in range(width)]
            for i, row_sums in enumerate(sums):
                _add_terms(code, row_sums, left(top + i, *k), vectors)
        for i, row_sums in enumerate(sums):
            _write_sums(code, row_sums, code.at(out(top + i), vector, size))

    for across in _even_pieces(-(-shape[1] // lanes), widest):
        with code.loop(across.start, across.stop, across.step) as vector:
            for down in _even_pieces(shape[0], min(_MOST_TILE_ROWS, registers // across.step)):
                with code.loop(down.start, down.stop, down.step) as top:
                    tile(top, down.step, vector, across.step)


def _even_pieces(count: int, most: int) -> list[range]:
    """Cover `count` with the fewest pieces of up to `most`: a range of starts for each length."""
    length, longer = divmod(count, -(-count // most))
    border = longer * (length + 1)
    return [each for each in (range(0, border, length + 1), range(border, count, length)) if each]


def _zero_sums(code: Builder, kind: Value, height: int, width: int) -> list[list[Value]]:
    """A tile's sums: for each row, `width` variables that hold a vector of this type."""
    return [[code.variable(kind(None)) for _ in range(width)] for _ in range(height)]


def _add_terms(code: Builder, sums: list[Value], factor_address: Value, right: list[Value]) -> None:
    """Add the number at this address, times each vector, to the sums of one row."""
    factor = code.splat(code.read(factor_address, FLOAT), right[0].type.count)
    for total, vector in zip(sums, right, strict=True):
        code.store(code.multiply_add(factor, vector, code.load(total)), total)


def _write_sums(code: Builder, sums: list[Value], out: Value) -> None:
    for j, total in enumerate(sums):
        vector = code.load(total)
        code.write(code.at(out, j, FLOAT_SIZE * vector.type.count), vector)
