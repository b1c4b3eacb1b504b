"""The machine code that joins, cuts or sums the rows of each image in a group.

An image is a matrix of `shape` in one of the two views, and a single row in the other. `strides`
are the row strides of the source and of the result.
"""

from digitlab.models.kernels.generate.builder import FLOATS, Source
from digitlab.models.kernels.generate.calls import begin_image_kernel
from digitlab.models.kernels.memory import FLOAT_SIZE, LANES, Shape


def build_reshape(joins: bool, shape: Shape, strides: tuple[int, int]) -> Source:
    """Copy each image's rows into one row if `joins`, and otherwise cut that row into rows."""
    code, given, starts = begin_image_kernel(views=2)
    rows, columns = shape
    tall, flat = (0, 1) if joins else (1, 0)  # which view has an image as many rows, and as one
    with code.upto(given.images) as image, code.upto(rows) as i:
        row = code.at(starts[tall], code.at(i, image, rows), strides[tall])
        part = code.offset(starts[flat], (image, strides[flat]), (i, FLOAT_SIZE * columns))
        out, source = (part, row) if joins else (row, part)
        code.copy(out, source, columns)
    return code.finished()


def build_image_sums(shape: Shape, strides: tuple[int, int]) -> Source:
    """Add up each image's rows into one row."""
    code, given, (source, out) = begin_image_kernel(views=2)
    rows, columns = shape
    with code.upto(given.images) as image, code.loop(0, columns, LANES) as column:
        total = code.variable(FLOATS(None))
        with code.upto(rows) as i:
            cell = code.offset(source, (code.at(i, image, rows), strides[0]), (column, FLOAT_SIZE))
            code.store(code.fadd(code.load(total), code.read(cell, FLOATS)), total)
        code.write(code.offset(out, (image, strides[1]), (column, FLOAT_SIZE)), code.load(total))
    return code.finished()
