"""The code of a matrix product, for some rows and one strip. Each sum runs in index order."""

from typing import Any

from llvmlite import ir

from digitlab.models.kernels.lanes import FLOAT, FLOATS, INT, WORD, Code
from digitlab.models.kernels.native import LANES, STRIP, has_avx512

_TILE = 5  # so many rows of sums fit in the registers
_DEPTH = 256  # and so many rows of b in the cache


def build(sparse: bool, of_bytes: bool, width: int) -> tuple[str, str]:
    """out = a @ b. A sparse a has (column, value) entries, and `a_step` points at their counts."""
    code = Code.of_function(8)
    a, a_row, a_step, b, b_row, depth, rows, out = code.function.args
    size, kind = (1, ir.VectorType(ir.IntType(8), LANES)) if of_bytes else (4, FLOATS)

    def tile(top: Any, height: int, left: Any, lanes: int, start: Any, stop: Any) -> None:
        corner, resumed = (
            code.at(code.at(out, top, 4 * STRIP), left, 4),
            code.icmp_signed(">", start, WORD(0)),
        )
        places = {
            (i, j): code.at(corner, 4 * (STRIP * i + j))
            for i in range(height)
            for j in range(0, lanes, LANES)
        }
        sums = {
            key: code.variable(code.select(resumed, code.read(at, FLOATS), FLOATS(None)))
            for key, at in places.items()
        }
        first, strip = code.at(a, top, a_row), code.at(b, left, size)
        with code.loop(start, stop) as k:
            factors = code.at(first, k, 8 if sparse else a_step)
            if sparse:
                k, factors = code.zext(code.read(factors, INT), WORD), code.at(factors, 4)
            for (i, j), total in sums.items():  # LLVM reads each number only once
                factor = code.splat(code.read(code.at(factors, i, a_row), FLOAT))
                values = code.read(code.at(code.at(strip, k, b_row), j * size), kind)
                values = code.uitofp(values, FLOATS) if of_bytes else values
                code.store(code.llvm("fmuladd.v16f32", factor, values, code.load(total)), total)
        for key, at in places.items():
            code.write(at, code.load(sums[key]))

    zero, lanes = WORD(0), width if has_avx512() else LANES
    if sparse:
        with code.loop(zero, rows) as i:
            tile(i, 1, zero, width, zero, code.zext(code.read(code.at(a_step, i, 4), INT), WORD))
        return code.finished()
    tiled = code.sub(rows, code.urem(rows, WORD(_TILE)))
    with code.loop(zero, depth, _DEPTH) as start:
        terms = start, code.llvm("smin.i64", code.at(start, _DEPTH), depth)
        with code.loop(zero, tiled, _TILE) as i, code.loop(zero, WORD(width), lanes) as left:
            tile(i, _TILE, left, lanes, *terms)
        with code.loop(tiled, rows) as i:
            tile(i, 1, zero, width, *terms)
    return code.finished()
