"""The code of a matrix product, for some rows and one strip. Each sum runs in index order."""

from typing import Any

from llvmlite import ir

from digitlab.models.kernels.lanes import FLOAT, INT, WORD, Code
from digitlab.models.kernels.native import LANES, STRIP, has_avx512

_TILE = 5  # so many rows of sums fit in the registers
_DEPTH = 96  # and so many rows of b in the fastest cache


def build(sparse: bool, of_bytes: bool, width: int) -> tuple[str, str]:
    """out = a @ b. A sparse a has (column, value) entries, and `a_step` points at their counts."""
    code = Code.of_function(8)
    a, a_row, a_step, b, b_row, depth, rows, out = code.function.args

    def tile(top: Any, height: int, left: Any, lanes: int, start: Any, stop: Any) -> None:
        floats, corner = ir.VectorType(FLOAT, lanes), code.at(code.at(out, top, 4 * STRIP), left, 4)
        places, resumed = (
            [code.at(corner, 4 * STRIP * i) for i in range(height)],
            code.icmp_signed(">", start, WORD(0)),
        )
        sums = [
            code.variable(code.select(resumed, code.read(at, floats), floats(None)))
            for at in places
        ]
        first, strip = code.at(a, top, a_row), code.at(b, left, 1 if of_bytes else 4)
        with code.loop(start, stop) as k:
            factors = code.at(first, k, 8 if sparse else a_step)
            if sparse:
                k, factors = code.zext(code.read(factors, INT), WORD), code.at(factors, 4)
            kind = ir.VectorType(ir.IntType(8), lanes) if of_bytes else floats
            values = code.read(code.at(strip, k, b_row), kind)
            values = code.uitofp(values, floats) if of_bytes else values
            for i, total in enumerate(sums):
                factor = code.splat(code.read(code.at(factors, i, a_row), FLOAT), lanes)
                code.store(
                    code.llvm(f"fmuladd.v{lanes}f32", factor, values, code.load(total)), total
                )
        for at, total in zip(places, sums, strict=True):
            code.write(at, code.load(total))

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
