"""The machine code of a fused loop's instructions, for one block of a matrix.

A *fused loop* applies a list of elementwise instructions (see `schedule/instructions.py`) to each
cell of a matrix, a vector of 16 cells at a time. A *panel* is 64 columns, and a *block* is some
rows of one panel. `loop_blocks.py` calls this code for each block. The instructions load from and
store to *views*, each of which says where a matrix lies in memory.

For pooling, images have a row for each pixel, and are cut into *squares* of 2x2 pixels. The loop
then has a row for each square, and a `Corner` picks one of a square's four pixels.

`code` is the `Builder` that the instructions are written to. `code.at(start, i, stride)` is start +
i * stride, and `code.offset` adds several such pairs (i, stride).
"""

from typing import NamedTuple

from llvmlite import ir

from digitlab.core.errors import DigitlabError
from digitlab.models.kernels.generate.builder import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    WORDS,
    Builder,
    Source,
    Value,
    zeros,
)
from digitlab.models.kernels.generate.primitives import PRIMITIVES, minimum
from digitlab.models.kernels.generate.vectors import Vector, where
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import WORD_SIZE, ViewRecord, size_of
from digitlab.models.kernels.schedule import instructions
from digitlab.models.kernels.schedule.instructions import Instruction
from digitlab.models.kernels.trace.nodes import Corner

ANY_WIDTH = 0  # as the width of `build_loop`: the code takes the width from its arguments


class LoopArguments(NamedTuple):
    """What the code of a loop's instructions is called with, for one block."""

    operands: Value  # the address of the view records, after which come the constants
    group: Value
    thread: Value
    product: Value  # the address of this block of the product, whose rows are a panel wide
    top: Value  # the block's first row
    rows: Value
    panel: Value
    width: Value  # the number of columns in the panel, rounded up to a multiple of 16


def build_loop(body: tuple[Instruction, ...], views: int, listed_rows: bool, width: int) -> Source:
    """The code that carries out the instructions `body` for each cell of a block.

    `views` is the number of views. With `listed_rows`, the last view is a list of sparse entries,
    and the code visits only the rows whose numbers are in that list. `width` is the number of
    columns in the panel, or `ANY_WIDTH`.
    """
    code = Builder.of_function(len(LoopArguments._fields))
    given = LoopArguments(*code.arguments)
    records = [code.read_view(given.operands, n, given.group, given.thread) for n in range(views)]
    has_fixed_width = width != ANY_WIDTH
    with code.upto(given.rows) as i:
        row = given.top + i
        if listed_rows:
            # An earlier product has just read these rows in order. The last rows are the most
            # likely to be in the cache still, so the list is read backwards.
            entry = given.top + given.rows - 1 - i
            row = code.read_word(records[-1].address + entry * ENTRY_SIZE, INT)
        with code.loop(0, width if has_fixed_width else given.width, LANES) as column:
            writer = _BodyWriter(code, given, records, i, row, column)
            for instruction in body:
                writer.write(instruction)
    return code.finished(unroll=has_fixed_width)


class _BodyWriter:
    """Writes the instructions for one vector of cells: those from `column` on, in `row`."""

    def __init__(
        self,
        code: Builder,
        given: LoopArguments,
        views: list[ViewRecord],
        row_in_block: Value,
        row: Value,
        column: Value,
    ) -> None:
        self.code, self.given, self.views = code, given, views
        self.row_in_block, self.row, self.column = row_in_block, row, column
        self.values: list[Vector] = []

    def write(self, instruction: Instruction) -> None:
        """Write one instruction's code, and keep its value for the instructions after it."""
        self.values.append(Vector(self.code, self._value_of(instruction)))

    def _value_of(self, instruction: Instruction) -> Value:
        """Write one instruction's code, and return the vector that it loads or computes, if any."""
        code, given = self.code, self.given
        match instruction:
            case instructions.Apply(op) if op not in PRIMITIVES:
                raise DigitlabError(
                    f'the primitive {op} has no machine code. Add "{op}" to PRIMITIVES in '
                    "models/kernels/generate/primitives.py, as docs/compiler.md shows."
                )
            case instructions.Apply(op, operands):
                return PRIMITIVES[op](*(self.values[each] for each in operands)).value
            case instructions.LoadProduct():
                cell = code.at(self.column, self.row_in_block, PANEL)
                return code.read(code.at(given.product, cell, FLOAT_SIZE), FLOATS)
            case instructions.LoadConstant(index):
                offset = len(self.views) * size_of(ViewRecord) + index * WORD_SIZE
                return self._load_number(given.operands, offset)
            case instructions.Load(view, "number"):
                return self._load_number(self.views[view].address)
            case instructions.Load(view, "column"):
                return code.splat(code.read(self._row_address(view), FLOAT))
            case instructions.Load(view, "row"):
                return self._load_broadcast_row(view)
            case instructions.Load(view):
                return code.read(self._vector_address(view), FLOATS)
            case instructions.LoadCorner(view, corner):
                return code.read(self._vector_address(view, corner), FLOATS)
            case instructions.LoadNeighbour(view, place, last, side):
                return self._load_neighbour(view, self.values[place], last, side)
            case instructions.StoreCell(view, value, corner):
                return code.write(self._vector_address(view, corner), self.values[value].value)

    def _load_number(self, address: Value, offset: int = 0) -> Value:
        """Load the float at address + offset into every lane of a vector.

        The load is placed at the start of the function, so it runs once and not for each cell.
        """
        with self.code.goto_entry_block():
            return self.code.splat(self.code.read(self.code.at(address, offset), FLOAT))

    def _load_broadcast_row(self, view: int) -> Value:
        """Load the current columns of a view that has a single row, which is broadcast to all rows.

        The loop never stores to such a view. The load is marked as invariant to tell LLVM that, so
        LLVM can keep the vector in a register.
        """
        code, record = self.code, self.views[view]
        steps = (self.given.panel, record.panel_stride), (self.column, FLOAT_SIZE)
        vector = code.read(code.offset(record.address, *steps), FLOATS)
        vector.set_metadata("invariant.load", code.module.add_metadata([]))
        return vector

    def _row_address(self, view: int, corner: Corner | None = None) -> Value:
        """The address of the current row in a view.

        With a corner, it is the address of the row for that pixel of the current square.
        """
        row = self._row_of_corner_pixel(corner) if corner else self.row
        return self.code.at(self.views[view].address, row, self.views[view].row_stride)

    def _vector_address(self, view: int, corner: Corner | None = None) -> Value:
        """The address of the current 16 columns, in the row that `_row_address` gives."""
        steps = (self.given.panel, self.views[view].panel_stride), (self.column, FLOAT_SIZE)
        return self.code.offset(self._row_address(view, corner), *steps)

    def _row_of_corner_pixel(self, corner: Corner) -> Value:
        """The row number of one pixel of the current square. The loop's row is the square's number.

        Squares and pixels are both numbered in reading order, through all the images. In an image
        that is 4 pixels wide, square 1 has the pixels 2, 3, 6 and 7. If the height or the width is
        odd, the last line or column of pixels belongs to no square.
        """
        code, square, (height, width, position) = self.code, self.row, corner
        squares_down, squares_across = height // 2, width // 2
        square_lines_before = code.udiv(square, WORD(squares_across))
        images_before = code.udiv(square, WORD(squares_down * squares_across))
        y_in_square, x_in_square = divmod(position, 2)
        # The pixel's place in its square, plus all the pixels that come before the square:
        return code.offset(
            WORD(y_in_square * width + x_in_square),
            (square, 2),  # the two upper pixels of each earlier square
            (square_lines_before, width + width % 2),  # the rest of each earlier pair of lines
            (images_before, height % 2 * width),  # the odd last line of each earlier image
        )

    def _load_neighbour(self, view: int, places: Vector, last: int, side: int) -> Value:
        """For each lane, load row[place + side], where `row` is the view's current row.

        Each place is first clipped to 0..last and rounded down. `side` is 0 or 1. Interpolation
        needs both sides, so row[place] and row[place + 1] are read together as one 64-bit word. The
        code for the two sides then has identical reads, which LLVM merges.
        """
        code, start = self.code, self._row_address(view)
        clipped = minimum(where(places > 0, places, 0), last)  # NaN becomes 0
        columns, pairs = code.fptosi(clipped.value, INTS), zeros(WORDS)
        for lane in map(INT, range(LANES)):
            column = code.zext(code.extract_element(columns, lane), WORD)
            pair = code.read(code.at(start, column, FLOAT_SIZE), WORD)
            pairs = code.insert_element(pairs, pair, lane)
        both = code.bitcast(pairs, ir.VectorType(FLOAT, 2 * LANES))
        return code.shuffled(both, both, range(side, 2 * LANES, 2))
