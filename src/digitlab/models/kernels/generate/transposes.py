"""The machine code that transposes a matrix, dense or sparse."""

from typing import Any

from digitlab.models.kernels.generate.builder import ENTRY_VALUE_OFFSET, FLOATS, INT, Source
from digitlab.models.kernels.generate.calls import begin_kernel
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import COUNT_SIZE, ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import MatrixRecord, SparseTransposeRecord


def build_transpose() -> Source:
    """The kernel that transposes a dense matrix, in squares of 16 x 16 that are held in registers.

    Transposing a square swaps each cell's row number with its column number. Those numbers have
    four bits, so the swap is done in four rounds of shuffles, one for each bit.
    """
    code, given, (rows, columns, source, out) = begin_kernel(MatrixRecord)
    squares_down = rows.divided_rounding_up(LANES)
    with code.loop(*given.my_range(squares_down)) as square, code.loop(0, columns, LANES) as left:
        top = square * LANES
        start, target = _cell_address(source, top, left), _cell_address(out, left, top)
        vectors = [code.read(start + i * source.row_stride, FLOATS) for i in range(LANES)]
        for bit in (8, 4, 2, 1):
            vectors = [
                code.shuffled(vectors[i & ~bit], vectors[i | bit], _lanes_after_swap(i, bit))
                for i in range(LANES)
            ]
        for i, vector in enumerate(vectors):
            code.write(target + i * out.row_stride, vector)
    return code.finished(unroll=False)


def _lanes_after_swap(i: int, bit: int) -> list[int]:
    """The lanes that make up row i, once `bit` is swapped between the row and column numbers.

    The lanes come from two old rows: row i with that bit cleared, whose lanes are numbered 0 to 15,
    and row i with that bit set, whose lanes are numbered 16 to 31.
    """
    lanes = []
    for j in range(LANES):
        old_column = (j & ~bit) | (i & bit)
        old_row_start = LANES if j & bit else 0
        lanes.append(old_row_start + old_column)
    return lanes


def _cell_address(view: Any, row: Word, column: Word) -> Word:
    """The address of a cell in the matrix that the `ViewRecord` `view` locates.

    The matrix's columns are stored in panels of 64, which are `panel_stride` bytes apart.
    """
    across = column // PANEL * view.panel_stride + column % PANEL * FLOAT_SIZE
    return across + view.address + row * view.row_stride


def build_sparse_transpose() -> Source:
    """The kernel that transposes a sparse matrix. Each thread makes a whole copy of its own.

    A sparse matrix has a list of entries for each row, and a count of each list's entries. An entry
    is an int32 column number followed by a float32 value. For each entry (column, value) of the
    source's row i, the kernel appends (i, value) to the result's list for that column.
    """
    code, given, (rows, columns, source, out) = begin_kernel(SparseTransposeRecord)
    counts = out.counts.address + given.thread * out.counts.thread_stride
    lists = out.entries.address + given.thread * out.entries.thread_stride
    code.clear(counts, columns * COUNT_SIZE)
    with code.upto(rows) as i:
        first = source.entries.address + i * source.entries.row_stride
        size = code.read_word(source.counts.address + i * COUNT_SIZE, INT) * ENTRY_SIZE
        with code.loop(first, first + size, ENTRY_SIZE) as entry:
            column, value_bits = (
                code.read_word(entry, INT),
                code.read_word(entry + ENTRY_VALUE_OFFSET, INT),
            )
            count = code.read_word(counts + column * COUNT_SIZE, INT)
            code.write(counts + column * COUNT_SIZE, code.trunc(count + 1, INT))
            new_entry = lists + column * out.entries.row_stride + count * ENTRY_SIZE
            code.write(new_entry, value_bits << INT.width | i)  # i is the lower, first half
    return code.finished(unroll=False)
