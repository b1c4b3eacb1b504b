"""The machine code of `vocabulary.orthonormal`, which makes vectors orthonormal.

LAPACK's QR decomposition could do that too, but its results differ between CPUs in the last bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from digitlab.models.kernels.generate.builder import DOUBLE, DOUBLES, Builder, Source, Value
from digitlab.models.kernels.generate.vectors import Vector
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import LANES

GRAM_SCHMIDT_ARGUMENTS = 4
_DOUBLE_SIZE = 8
_NEGLIGIBLE = 1e-10  # a squared length up to this fraction of the largest counts as 0


def build_gram_schmidt() -> Source:
    """Make the columns of a float64 matrix orthonormal, in place, by modified Gram-Schmidt.

    The generated function takes the matrix's address, its numbers of rows and of columns, and the
    address `dots` of working memory as large as one row. Rows are processed in whole vectors, so
    each row must be followed by `LANES` numbers of padding.
    """
    code = Builder.of_function(GRAM_SCHMIDT_ARGUMENTS)
    matrix, rows, columns, dots = code.arguments
    row_size, largest = (columns + LANES) * _DOUBLE_SIZE, code.variable(DOUBLE(0))

    def load_vector(address: Word) -> Vector:
        return Vector(code, code.read(address, DOUBLES))

    @contextmanager
    def offsets_unless_zero(value: Value, j: Word) -> Iterator[Word]:
        """Loop over a row from column j on, and yield each vector's offset from that column.

        The loop's terms are all multiplied by `value`, so the loop is skipped if that is 0.
        """
        with (
            code.if_then(code.fcmp_unordered("!=", value, DOUBLE(0))),  # many pixels are blank
            code.loop(0, (columns - j) * _DOUBLE_SIZE, LANES * _DOUBLE_SIZE) as offset,
        ):
            yield offset

    with code.upto(columns) as j:
        code.clear(dots, row_size)
        with code.upto(rows) as i:  # the dot products of column j with itself and the later ones
            cell = matrix + i * row_size + j * _DOUBLE_SIZE
            value = code.read(cell, DOUBLE)
            with offsets_unless_zero(value, j) as k:
                address = dots + k
                total = load_vector(dots + k) + load_vector(cell + k) * code.splat(value)
                code.write(address, total.value)

        squared_length = code.read(dots, DOUBLE)
        code.store(code.intrinsic("maxnum.f64", code.load(largest), squared_length), largest)
        negligible = code.fmul(DOUBLE(_NEGLIGIBLE), code.load(largest))
        is_independent = code.fcmp_ordered(">", squared_length, negligible)
        inverse_length = code.fdiv(DOUBLE(1), code.intrinsic("sqrt.f64", squared_length))
        scale = code.select(is_independent, inverse_length, DOUBLE(0))

        with code.upto(rows) as i:  # normalise column j, and subtract it from the later ones
            cell = matrix + i * row_size + j * _DOUBLE_SIZE
            value = code.fmul(scale, code.read(cell, DOUBLE))
            with offsets_unless_zero(value, j) as k:
                projection = load_vector(dots + k) * code.splat(code.fmul(scale, value))
                code.write(cell + k, (load_vector(cell + k) - projection).value)
            code.write(cell, value)
    return code.finished(unroll=False)
