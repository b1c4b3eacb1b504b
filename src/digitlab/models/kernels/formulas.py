"""The code of a pass's arithmetic, for some rows and one strip."""

from typing import Any

import numpy as np
from llvmlite import ir

from digitlab.models.kernels.lanes import FLOAT, FLOATS, INT, INTS, WORD, Code, Lanes
from digitlab.models.kernels.native import LANES, STRIP


def build(lines: tuple[tuple[Any, ...], ...], lit_rows_only: bool, columns: int) -> tuple[str, str]:
    """Each line is an operation and its operands: earlier lines, or slots in the table of places.

    Slot 0 holds the entries that name the rows, if only lit rows are visited. `columns` is the
    strip's width, if that is known.
    """
    code = Code.of_function(6)
    table, product, top, count, strip, width = code.function.args

    width = WORD(columns) if columns else width

    def place(slot: int) -> list[Any]:
        with code.goto_entry_block():
            return [code.read(code.at(table, 3 * slot + word, 8), WORD) for word in range(3)]

    def start(slot: int, *corner: int) -> Any:
        at = _row_of_corner(code, row, *corner) if corner else row
        return code.at(place(slot)[0], at, place(slot)[1])

    def cells(slot: int, *corner: int) -> Any:
        return code.at(code.at(start(slot, *corner), strip, place(slot)[2]), column, 4)

    def pairs(slot: int, last: int, places: Any) -> list[Any]:
        safe = np.minimum(last, np.maximum(0, places))  # in this order, NaN becomes 0
        indices, found = code.fptosi(safe.value, INTS), ir.VectorType(WORD, LANES)(None)
        for lane in map(INT, range(LANES)):
            index = code.zext(code.extract_element(indices, lane), WORD)
            pair = code.read(code.at(start(slot), index, 4), WORD)
            found = code.insert_element(found, pair, lane)
        both = code.bitcast(found, ir.VectorType(FLOAT, 2 * LANES))
        return [code.shuffled(both, both, range(side, 2 * LANES, 2)) for side in (0, 1)]

    values: list[Any] = []
    with code.loop(WORD(0), count) as i, code.loop(WORD(0), width, LANES) as column:
        row = code.add(top, i)
        if lit_rows_only:
            row = code.add(top, code.sub(code.at(count, -1), i))  # backwards, as the strips
            row = code.zext(code.read(code.at(place(0)[0], row, 8), INT), WORD)
        for name, *given in lines:
            value: Any = None
            if name == "product":
                value = code.read(code.at(code.at(product, i, 4 * STRIP), column, 4), FLOATS)
            elif name == "matrix":
                value = code.read(cells(*given), FLOATS)
            elif name == "column":
                value = code.splat(code.read(start(given[0]), FLOAT))
            elif name == "number":
                address = place(given[0])[0]
                with code.goto_entry_block():
                    value = code.splat(code.read(address, FLOAT))
            elif name == "store":
                code.write(cells(given[0], *given[2:]), values[given[1]].value)
            elif name == "neighbour":  # LLVM merges the reads of a pair's two sides
                value = pairs(given[0], given[1], values[given[2]])[given[3]]
            else:
                values.append(values[given[0]].apply(name, *(values[n] for n in given)))
                continue
            values.append(Lanes(code, value))
    return code.finished()


def _row_of_corner(code: Code, square: Any, height: int, width: int, corner: int) -> Any:
    """Of the 2x2 square with this number, in images of this size."""
    above, image = (code.udiv(square, WORD(n * (width // 2))) for n in (1, height // 2))
    first = WORD(corner // 2 * width + corner % 2)
    return code.offset(first, (square, 2), (above, width + width % 2), (image, height % 2 * width))
