"""The machine code for the sum, the maximum or the minimum of each row of a matrix."""

import math

from llvmlite import ir

from digitlab.models.kernels.generate.builder import (
    BIT,
    DOUBLE,
    FLOAT,
    INT,
    Builder,
    Source,
    Value,
    zeros,
)
from digitlab.models.kernels.generate.calls import begin_kernel
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import FLOAT_SIZE
from digitlab.models.kernels.program_layout import MatrixRecord
from digitlab.models.kernels.trace.nodes import Reduction

_PARTIAL_SUMS = 4


def build_row_reduction(op: Reduction) -> Source:
    """The kernel that reduces each row of a matrix to one number. `op` is "sum", "max" or "min"."""
    code, given, (rows, columns, source, out) = begin_kernel(MatrixRecord)
    with code.loop(*given.my_range(rows)) as i:
        row = source.address + i * source.row_stride
        result = (
            _row_sum(code, row, columns) if op == "sum" else _row_max_or_min(code, row, columns, op)
        )
        code.write(out.address + i * out.row_stride, result)
    return code.finished(unroll=False)


def _row_sum(code: Builder, row: Word, columns: Word) -> Value:
    """The sum of the `columns` floats at the address `row`, added in float64 and given as float32.

    The floats are taken four at a time, and added to four partial sums. Up to three floats are left
    over at the end, and are added to the first partial sum. The other three partial sums are then
    added to the first.
    """
    float_vector, double_vector = (ir.VectorType(kind, _PARTIAL_SUMS) for kind in (FLOAT, DOUBLE))
    vectors_end = columns - columns % _PARTIAL_SUMS
    sums = code.variable(zeros(double_vector))
    with code.loop(0, vectors_end, _PARTIAL_SUMS) as j:
        terms = code.fpext(code.read(row + j * FLOAT_SIZE, float_vector), double_vector)
        code.store(code.fadd(code.load(sums), terms), sums)
    first, *others = (code.extract_element(code.load(sums), INT(n)) for n in range(_PARTIAL_SUMS))
    total = code.variable(first)
    with code.loop(vectors_end, columns) as j:
        term = code.fpext(code.read(row + j * FLOAT_SIZE, FLOAT), DOUBLE)
        code.store(code.fadd(code.load(total), term), total)
    for partial_sum in others:
        code.store(code.fadd(code.load(total), partial_sum), total)
    return code.fptrunc(code.load(total), FLOAT)


def _row_max_or_min(code: Builder, row: Word, columns: Word, op: Reduction) -> Value:
    """The largest or the smallest number of a row, or NaN if the row has one, as in NumPy."""
    comparison, start = (">", -math.inf) if op == "max" else ("<", math.inf)
    best, has_nan = code.variable(FLOAT(start)), code.variable(BIT(0))
    with code.upto(columns) as j:
        value, so_far = code.read(row + j * FLOAT_SIZE, FLOAT), code.load(best)
        code.store(code.select(code.fcmp_ordered(comparison, value, so_far), value, so_far), best)
        code.store(code.or_(code.load(has_nan), code.fcmp_unordered("!=", value, value)), has_nan)
    return code.select(code.load(has_nan), FLOAT(math.nan), code.load(best))
