"""The machine code of `vocabulary.orthonormal`. LAPACK's QR would give other bits on other CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager

from digitlab.models.kernels.generate.builder import DOUBLE, DOUBLES, Builder, Source, Value
from digitlab.models.kernels.generate.vectors import Vector
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import LANES

_DOUBLE_SIZE = 8
_NEGLIGIBLE = 1e-10  # a column whose squared length is this fraction of the largest becomes 0


def build_gram_schmidt() -> Source:
    """Make the columns of a float64 matrix orthonormal, in place, by modified Gram-Schmidt.

    Each row is followed by a vector of padding. `dots` is working memory of a row's size.
    """
    code = Builder.of_function(4)
    matrix, rows, columns, dots = code.arguments
    row_size, largest = (columns + LANES) * _DOUBLE_SIZE, code.variable(DOUBLE(0))

    def vector(address: Word) -> Vector:
        return Vector(code, code.read(address, DOUBLES))

    @contextmanager
    def each_nonzero(value: Value, j: Word) -> Iterator[Word]:
        """Unless the value is 0, loop over the offsets of the vectors from column j on."""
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
            with each_nonzero(value, j) as k:
                code.write(
                    dots + k, (vector(dots + k) + vector(cell + k) * code.splat(value)).value
                )

        square = code.read(dots, DOUBLE)
        code.store(code.intrinsic("maxnum.f64", code.load(largest), square), largest)
        counts = code.fcmp_ordered(">", square, code.fmul(DOUBLE(_NEGLIGIBLE), code.load(largest)))
        inverse_length = code.fdiv(DOUBLE(1), code.intrinsic("sqrt.f64", square))
        scale = code.select(counts, inverse_length, DOUBLE(0))

        with code.upto(rows) as i:  # normalise column j, and subtract it from the later ones
            cell = matrix + i * row_size + j * _DOUBLE_SIZE
            value = code.fmul(scale, code.read(cell, DOUBLE))
            with each_nonzero(value, j) as k:
                projection = vector(dots + k) * code.splat(code.fmul(scale, value))
                code.write(cell + k, (vector(cell + k) - projection).value)
            code.write(cell, value)
    return code.finished(unroll=False)
