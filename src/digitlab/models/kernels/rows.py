"""The code that joins, cuts or sums the rows of each image in a group."""

from digitlab.models.kernels.lanes import FLOATS, WORD, Code
from digitlab.models.kernels.native import LANES


def build(name: str, shape: tuple[int, int], pitches: tuple[int, int]) -> tuple[str, str]:
    """An image is a matrix of this shape in one place, and a single row in the other."""
    code, (rows, columns) = Code.of_function(3), shape
    table, _, count = code.function.args
    source, out = (code.read(code.at(table, slot, 24), WORD) for slot in (0, 1))
    tall, flat = (1, 0) if name == "cut" else (0, 1)
    with code.upto(count) as image:
        matrix = code.at((source, out)[tall], image, rows * pitches[tall])
        row = code.at((source, out)[flat], image, pitches[flat])
        if name == "image_sums":
            with code.loop(WORD(0), WORD(4 * columns), 4 * LANES) as lane:
                total = code.variable(FLOATS(None))
                with code.upto(rows) as i:
                    value = code.read(code.at(code.add(matrix, lane), i, pitches[tall]), FLOATS)
                    code.store(code.fadd(code.load(total), value), total)
                code.write(code.add(row, lane), code.load(total))
        else:
            with code.upto(rows) as i:
                ends = code.at(matrix, i, pitches[tall]), code.at(row, i, 4 * columns)
                code.copy(*(ends if name == "cut" else ends[::-1]), columns)
    return code.finished()
