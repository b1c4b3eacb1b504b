"""The machine code of matrix products.

A product is computed in *tiles*: a few rows by a few vectors, whose sums stay in registers. The
tiles' size depends on the CPU, but each sum always runs in index order, so its bits do not.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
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
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import COUNT_SIZE, ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import TILE_ROWS

Address = Callable[..., Value]  # from indices to an address
Term = Callable[..., tuple[Value, Value]]
_MOST_TILE_ROWS = 12


class ProductArguments(NamedTuple):
    """What the runner calls the code with, for out = left @ right in some rows of one panel."""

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
    """The left factor may be sparse. The right one may be bytes, and has `width` columns."""
    code = Builder.of_function(len(ProductArguments._fields))
    given = ProductArguments(*code.arguments)
    item_size, stored = (1, ir.VectorType(BYTE, LANES)) if of_bytes else (FLOAT_SIZE, FLOATS)

    def tile(top: Value, height: int, column: Value, columns: int) -> None:
        left = code.at(given.left, top, given.left_row_stride)
        right = code.at(given.right, column, item_size)

        def term(i: int, j: int, k: Value) -> tuple[Value, Value]:
            if sparse:  # k counts entries, and each names its row of the right factor
                entry = code.at(left, k, ENTRY_SIZE)
                k, factor = code.zext(code.read(entry, INT), WORD), code.at(entry, FLOAT_SIZE)
            else:
                factor = code.offset(
                    left, (k, given.left_column_stride), (i, given.left_row_stride)
                )
            address = code.offset(right, (k, given.right_row_stride), (j, LANES * item_size))
            values = code.read(address, stored)
            return factor, code.uitofp(values, FLOATS) if of_bytes else values

        depth = given.depth
        if sparse:
            depth = code.zext(code.read(code.at(given.left_counts, top, COUNT_SIZE), INT), WORD)
        corner = code.at(given.out, code.at(column, top, PANEL), FLOAT_SIZE)
        outs = [code.at(corner, i, FLOAT_SIZE * PANEL) for i in range(height)]
        _sum_tile(code, FLOATS, outs, columns // LANES, [depth], term)

    tiled_rows = WORD(0)  # sparse rows share no terms, so they gain nothing from tall tiles
    if not sparse:
        tiled_rows = code.sub(given.rows, code.urem(given.rows, WORD(TILE_ROWS)))
        columns = width if native.has_avx512() else LANES
        with code.loop(0, width, columns) as column, code.loop(0, tiled_rows, TILE_ROWS) as top:
            tile(top, TILE_ROWS, column, columns)
    with code.loop(tiled_rows, given.rows) as top:
        tile(top, 1, WORD(0), width)
    return code.finished()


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

    def term(top: Value, vector: Value, i: int, j: int, *k: Value) -> tuple[Value, Value]:
        values = code.read(code.at(right(*k), code.at(vector, j), size), kind)
        return left(code.at(top, i), *k), values

    for across in _even_pieces(-(-shape[1] // lanes), widest):
        with code.loop(across.start, across.stop, across.step) as vector:
            for down in _even_pieces(shape[0], min(_MOST_TILE_ROWS, registers // across.step)):
                with code.loop(down.start, down.stop, down.step) as top:
                    outs = [code.at(out(code.at(top, i)), vector, size) for i in range(down.step)]
                    _sum_tile(code, kind, outs, across.step, depths, partial(term, top, vector))


def _even_pieces(count: int, most: int) -> list[range]:
    """Cover `count` with the fewest pieces of up to `most`: a range of starts for each length."""
    length, longer = divmod(count, -(-count // most))
    border = longer * (length + 1)
    return [each for each in (range(0, border, length + 1), range(border, count, length)) if each]


def _sum_tile(
    code: Builder, kind: Value, outs: Sequence[Value], width: int, depths: list[Value], term: Term
) -> None:
    """Sum in registers, and then write `width` vectors at each of `outs`.

    term(i, j, *k) is the address of a number, and the vector that it multiplies.
    """
    sums = {(i, j): code.variable(kind(None)) for i in range(len(outs)) for j in range(width)}
    with ExitStack() as loops:
        k = [loops.enter_context(code.upto(depth)) for depth in depths]
        for (i, j), total in sums.items():  # LLVM reads each number only once
            address, values = term(i, j, *k)
            factor = code.splat(code.read(address, FLOAT), kind.count)
            code.store(code.multiply_add(factor, values, code.load(total)), total)
    for (i, j), total in sums.items():
        code.write(code.at(outs[i], j, FLOAT_SIZE * kind.count), code.load(total))
