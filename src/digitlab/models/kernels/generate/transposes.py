"""The machine code that transposes a matrix, dense or sparse."""

from typing import Any

from digitlab.models.kernels.generate.builder import FLOATS, INT, Source
from digitlab.models.kernels.generate.calls import begin_kernel
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import COUNT_SIZE, ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import MatrixRecord, SparseTransposeRecord


def build_transpose() -> Source:
    """Transpose a dense matrix in squares of 16 x 16, each of which stays in the registers."""
    code, given, (rows, columns, source, out) = begin_kernel(MatrixRecord)
    squares_down = (rows + LANES - 1) // LANES
    with code.loop(*given.my_range(squares_down)) as square, code.loop(0, columns, LANES) as left:
        top = square * LANES
        start, target = _cell(source, top, left), _cell(out, left, top)
        vectors = [code.read(start + i * source.row_stride, FLOATS) for i in range(LANES)]
        for bit in (8, 4, 2, 1):  # each round swaps this bit of the row's and the column's number
            vectors = [
                code.shuffled(vectors[i & ~bit], vectors[i | bit], _picks(i, bit))
                for i in range(LANES)
            ]
        for i, vector in enumerate(vectors):
            code.write(target + i * out.row_stride, vector)
    return code.finished(unroll=False)


def _picks(i: int, bit: int) -> list[int]:
    """The lanes that row i takes from a pair of rows whose numbers differ in this bit."""
    return [j & ~bit | i & bit | (LANES if j & bit else 0) for j in range(LANES)]


def _cell(view: Any, row: Word, column: Word) -> Word:
    """The address of a cell of a view record."""
    across = column // PANEL * view.panel_stride + column % PANEL * FLOAT_SIZE
    return across + view.address + row * view.row_stride


def build_sparse_transpose() -> Source:
    """Append each entry to the list of its column. Each thread makes a whole copy of its own."""
    code, given, (rows, columns, source, out) = begin_kernel(SparseTransposeRecord)
    counts = out.counts.address + given.thread * out.counts.thread_stride
    lists = out.entries.address + given.thread * out.entries.thread_stride
    code.clear(counts, columns * COUNT_SIZE)
    with code.upto(rows) as i:
        first = source.entries.address + i * source.entries.row_stride
        size = code.read_word(source.counts.address + i * COUNT_SIZE, INT) * ENTRY_SIZE
        with code.loop(first, first + size, ENTRY_SIZE) as entry:
            column, value_bits = code.read_word(entry, INT), code.read_word(entry + FLOAT_SIZE, INT)
            count = code.read_word(counts + column * COUNT_SIZE, INT)
            code.write(counts + column * COUNT_SIZE, code.trunc(count + 1, INT))
            new_entry = lists + column * out.entries.row_stride + count * ENTRY_SIZE
            code.write(new_entry, value_bits << 32 | i)
    return code.finished(unroll=False)
