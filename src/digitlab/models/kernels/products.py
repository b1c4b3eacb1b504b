"""The code of matrix products. Each sum runs in index order."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from llvmlite import ir

from digitlab.models.kernels.lanes import FLOAT, FLOATS, INT, WORD, Code
from digitlab.models.kernels.native import LANES, STRIP, TILE, has_avx512

Address = Callable[..., Any]


def build(sparse: bool, of_bytes: bool, width: int) -> tuple[str, str]:
    """out = a @ b, for some rows and one strip.

    A sparse a has (column, value) entries, and `a_step` points at their counts.
    """
    code = Code.of_function(8)
    a, a_row, a_step, b, b_row, depth, rows, out = code.function.args
    size, kind = (1, ir.VectorType(ir.IntType(8), LANES)) if of_bytes else (4, FLOATS)

    def tile(top: Any, height: int, left: Any, lanes: int) -> None:
        first, strip = code.at(a, top, a_row), code.at(b, left, size)

        def term(i: int, j: int, k: Any) -> tuple[Any, Any]:
            factors = code.at(first, k, 8 if sparse else a_step)
            if sparse:
                k, factors = code.zext(code.read(factors, INT), WORD), code.at(factors, 4)
            values = code.read(code.offset(strip, (k, b_row), (j, LANES * size)), kind)
            return code.at(factors, i, a_row), code.uitofp(values, FLOATS) if of_bytes else values

        terms = code.zext(code.read(code.at(a_step, top, 4), INT), WORD) if sparse else depth
        corner = code.offset(out, (top, 4 * STRIP), (left, 4))
        starts = [code.at(corner, i, 4 * STRIP) for i in range(height)]
        _tile(code, FLOATS, starts, lanes // LANES, [terms], term)

    tiled, lanes = WORD(0), width if has_avx512() else LANES
    if not sparse:
        tiled = code.sub(rows, code.urem(rows, WORD(TILE)))
        with code.loop(WORD(0), WORD(width), lanes) as left, code.loop(WORD(0), tiled, TILE) as i:
            tile(i, TILE, left, lanes)
    with code.loop(tiled, rows) as i:
        tile(i, 1, WORD(0), width)
    return code.finished()


def multiply(
    code: Code, shape: tuple[int, int], depths: list[Any], a: Address, b: Address, out: Address
) -> None:
    """A product of a known shape, summed over each k in the nested loops `depths`.

    a(i, *k) is the address of a number, and b(*k) and out(i) are those of rows.
    """
    lanes, widest, registers = (16, 4, 24) if has_avx512() else (8, 2, 12)
    kind = ir.VectorType(FLOAT, lanes)

    def term(top: Any, left: Any, i: int, j: int, *k: Any) -> tuple[Any, Any]:
        return a(code.at(top, i), *k), code.read(code.at(b(*k), code.at(left, j), 4 * lanes), kind)

    for start, stop, width in _cuts(-(-shape[1] // lanes), widest):
        with code.loop(WORD(start), WORD(stop), width) as left:
            for first, last, height in _cuts(shape[0], min(12, registers // width)):
                with code.loop(WORD(first), WORD(last), height) as top:
                    rows = [code.at(out(code.at(top, i)), left, 4 * lanes) for i in range(height)]
                    _tile(code, kind, rows, width, depths, partial(term, top, left))


def _cuts(count: int, most: int) -> list[tuple[int, int, int]]:
    """The start, stop and step of at most two ranges, which cover `count` in even pieces."""
    runs = groupby(np.array_split(np.arange(count), -(-count // most)), len)
    pieces = [(size, np.concatenate(list(run)).tolist()) for size, run in runs]
    return [(run[0], run[-1] + 1, size) for size, run in pieces]


def _tile(
    code: Code, kind: Any, rows: Sequence[Any], width: int, depths: list[Any], term: Address
) -> None:
    """Sums in registers, written to `width` vectors at each of `rows`.

    term(i, j, *k) is the address of a number, and the vector that it multiplies.
    """
    cells = [(i, j) for i in range(len(rows)) for j in range(width)]
    sums = [code.variable(kind(None)) for _ in cells]
    with ExitStack() as loops:
        k = [loops.enter_context(code.upto(depth)) for depth in depths]
        for (i, j), total in zip(cells, sums, strict=True):  # LLVM reads each number only once
            address, values = term(i, j, *k)
            factor = code.splat(code.read(address, FLOAT), kind.count)
            code.store(code.fma(factor, values, code.load(total)), total)
    for (i, j), total in zip(cells, sums, strict=True):
        code.write(code.at(rows[i], j, 4 * kind.count), code.load(total))
