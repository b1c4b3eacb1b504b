"""The machine code of a fused loop's instructions, for one block: some rows of one panel.

`loop_blocks.py` calls it for each block. `schedule/instructions.py` defines the instructions.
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
)
from digitlab.models.kernels.generate.primitives import PRIMITIVES, minimum
from digitlab.models.kernels.generate.vectors import Vector, where
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import ENTRY_SIZE, FLOAT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import WORD_SIZE, ViewRecord, size_of
from digitlab.models.kernels.schedule import instructions
from digitlab.models.kernels.schedule.instructions import Instruction
from digitlab.models.kernels.trace.nodes import Corner


class LoopArguments(NamedTuple):
    """What the code of a loop's instructions is called with, for one block."""

    operands: Value  # the address of the view records, after which come the constants
    group: Value
    thread: Value
    product: Value  # the address of this block of the product, whose rows are a panel wide
    top: Value  # the block's first row
    rows: Value
    panel: Value
    width: Value  # the panel's columns, in whole vectors


def build_loop(body: tuple[Instruction, ...], views: int, listed_rows: bool, width: int) -> Source:
    """The code of the instructions `body`, which load from and store to this many views.

    With `listed_rows`, the last view's entries name the rows to visit. `width` is the panel's
    columns, or 0 for code that serves any width.
    """
    code = Builder.of_function(len(LoopArguments._fields))
    given = LoopArguments(*code.arguments)
    records = [code.read_view(given.operands, n, given.group, given.thread) for n in range(views)]
    with code.upto(given.rows) as i:
        row = given.top + i
        if listed_rows:  # backwards, to begin with what the product has just left in the cache
            entry = given.top + given.rows - 1 - i
            row = code.read_word(records[-1].address + entry * ENTRY_SIZE, INT)
        with code.loop(0, width or given.width, LANES) as column:
            writer = _BodyWriter(code, given, records, i, row, column)
            for instruction in body:
                writer.write(instruction)
    return code.finished(unroll=bool(width))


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
        self.values.append(Vector(self.code, self._value_of(instruction)))

    def _value_of(self, instruction: Instruction) -> Value:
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
                return self._number(given.operands, offset)
            case instructions.Load(view, "number"):
                return self._number(self.views[view].address)
            case instructions.Load(view, "column"):
                return code.splat(code.read(self._row_start(view), FLOAT))
            case instructions.Load(view, "row"):
                return self._repeated_row(view)
            case instructions.Load(view):
                return code.read(self._cell(view), FLOATS)
            case instructions.LoadCorner(view, corner):
                return code.read(self._cell(view, corner), FLOATS)
            case instructions.LoadNeighbour(view, place, last, side):
                return self._neighbour(view, self.values[place], last, side)
            case instructions.StoreCell(view, value, corner):
                return code.write(self._cell(view, corner), self.values[value].value)

    def _number(self, address: Value, offset: int = 0) -> Value:
        """A single float in every lane. It is read before the loop, so that LLVM can hoist it."""
        with self.code.goto_entry_block():
            return self.code.splat(self.code.read(self.code.at(address, offset), FLOAT))

    def _repeated_row(self, view: int) -> Value:
        """The current vector of a view with a single row, which all the loop's rows use.

        No store of the loop changes it. LLVM is told so, and can then keep it in a register.
        """
        code, record = self.code, self.views[view]
        steps = (self.given.panel, record.panel_stride), (self.column, FLOAT_SIZE)
        vector = code.read(code.offset(record.address, *steps), FLOATS)
        vector.set_metadata("invariant.load", code.module.add_metadata([]))
        return vector

    def _row_start(self, view: int, corner: Corner | None = None) -> Value:
        """The address in this view of the current row, or of a corner of the current square."""
        row = self._pixel_of(corner) if corner else self.row
        return self.code.at(self.views[view].address, row, self.views[view].row_stride)

    def _cell(self, view: int, corner: Corner | None = None) -> Value:
        """The address in this view of the current vector."""
        steps = (self.given.panel, self.views[view].panel_stride), (self.column, FLOAT_SIZE)
        return self.code.offset(self._row_start(view, corner), *steps)

    def _pixel_of(self, corner: Corner) -> Value:
        """The row of this corner's pixel, in the 2x2 square whose number is the current row."""
        code, square, (height, width, position) = self.code, self.row, corner
        lines_above = code.udiv(square, WORD(width // 2))  # of squares, in all the images so far
        images_before = code.udiv(square, WORD(height // 2 * (width // 2)))
        return code.offset(
            WORD(position // 2 * width + position % 2),
            (square, 2),
            (lines_above, width + width % 2),  # their lower pixels, and any odd last column
            (images_before, height % 2 * width),  # any odd last row
        )

    def _neighbour(self, view: int, places: Vector, last: int, side: int) -> Value:
        """For each lane, load the cell `side` columns after that lane's place in the row.

        Both neighbours are read as one word, so LLVM can merge the reads for the two sides.
        """
        code, start = self.code, self._row_start(view)
        inside = minimum(where(places > 0, places, 0), last)  # NaN becomes 0
        columns, pairs = code.fptosi(inside.value, INTS), WORDS(None)
        for lane in map(INT, range(LANES)):
            column = code.zext(code.extract_element(columns, lane), WORD)
            pair = code.read(code.at(start, column, FLOAT_SIZE), WORD)
            pairs = code.insert_element(pairs, pair, lane)
        both = code.bitcast(pairs, ir.VectorType(FLOAT, 2 * LANES))
        return code.shuffled(both, both, range(side, 2 * LANES, 2))
