"""The code of a matrix product, for some rows and one strip. Each sum runs in index order."""

from typing import Any

from llvmlite import ir

from digitlab.models.kernels.lanes import FLOAT, FLOATS, INT, WORD, Code
from digitlab.models.kernels.native import LANES, STRIP, TILE, has_avx512


def build(sparse: bool, of_bytes: bool, width: int) -> tuple[str, str]:
    """out = a @ b. A sparse a has (column, value) entries, and `a_step` points at their counts."""
    code = Code.of_function(8)
    a, a_row, a_step, b, b_row, depth, rows, out = code.function.args
    size, kind = (1, ir.VectorType(ir.IntType(8), LANES)) if of_bytes else (4, FLOATS)

    def tile(top: Any, height: int, left: Any, lanes: int) -> None:
        cells = [(i, j) for i in range(height) for j in range(0, lanes, LANES)]
        sums = [code.variable(FLOATS(None)) for _ in cells]
        first, strip = code.at(a, top, a_row), code.at(b, left, size)
        terms = code.zext(code.read(code.at(a_step, top, 4), INT), WORD) if sparse else depth
        with code.loop(WORD(0), terms) as k:
            factors = code.at(first, k, 8 if sparse else a_step)
            if sparse:
                k, factors = code.zext(code.read(factors, INT), WORD), code.at(factors, 4)
            for (i, j), total in zip(cells, sums, strict=True):  # LLVM reads each number only once
                factor = code.splat(code.read(code.at(factors, i, a_row), FLOAT))
                values = code.read(code.at(code.at(strip, k, b_row), j * size), kind)
                values = code.uitofp(values, FLOATS) if of_bytes else values
                code.store(code.llvm("fmuladd.v16f32", factor, values, code.load(total)), total)
        corner = code.at(code.at(out, top, 4 * STRIP), left, 4)
        for (i, j), total in zip(cells, sums, strict=True):
            code.write(code.at(corner, 4 * (STRIP * i + j)), code.load(total))

    tiled, lanes = WORD(0), width if has_avx512() else LANES
    if not sparse:
        tiled = code.sub(rows, code.urem(rows, WORD(TILE)))
        with code.loop(WORD(0), WORD(width), lanes) as left, code.loop(WORD(0), tiled, TILE) as i:
            tile(i, TILE, left, lanes)
    with code.loop(tiled, rows) as i:
        tile(i, 1, WORD(0), width)
    return code.finished()
