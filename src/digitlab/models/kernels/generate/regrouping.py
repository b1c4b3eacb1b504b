"""The machine code that reshapes each image of a group, or adds up each image's rows.

Each kernel reads one matrix and writes another. In one of the two, an image takes several rows, and
`shape` is its rows and columns there. In the other, an image takes a single row. `strides` are the
bytes from one row to the next, in the source and in the result.

`code` is the `Builder` that the instructions are written to. `code.at(start, i, stride)` is start +
i * stride, and `code.offset` adds several such pairs (i, stride).
"""

from digitlab.models.kernels.generate.builder import FLOATS, Source, zeros
from digitlab.models.kernels.generate.calls import begin_image_kernel
from digitlab.models.kernels.memory import FLOAT_SIZE, LANES, Shape

_SOURCE, _OUT = range(2)  # positions in `strides` and in the list of the matrices' addresses


def build_reshape(joins: bool, shape: Shape, strides: tuple[int, int]) -> Source:
    """The kernel that joins each image's rows into one row if `joins`, or else splits that row."""
    code, given, starts = begin_image_kernel(views=2)
    rows, columns = shape
    # An image takes several rows of the tall matrix, and a single row of the flat matrix.
    tall, flat = (_SOURCE, _OUT) if joins else (_OUT, _SOURCE)
    with code.upto(given.images) as image, code.upto(rows) as i:
        row = code.at(starts[tall], code.at(i, image, rows), strides[tall])
        part = code.offset(starts[flat], (image, strides[flat]), (i, FLOAT_SIZE * columns))
        out, source = (part, row) if joins else (row, part)
        code.copy(out, source, columns)
    return code.finished()


def build_image_sums(shape: Shape, strides: tuple[int, int]) -> Source:
    """The kernel that adds up each image's rows, and writes one row of sums for each image."""
    code, given, (source, out) = begin_image_kernel(views=2)
    rows, columns = shape
    with code.upto(given.images) as image, code.loop(0, columns, LANES) as column:
        total = code.variable(zeros(FLOATS))
        with code.upto(rows) as i:
            row = code.at(i, image, rows)
            cell = code.offset(source, (row, strides[_SOURCE]), (column, FLOAT_SIZE))
            code.store(code.fadd(code.load(total), code.read(cell, FLOATS)), total)
        out_cell = code.offset(out, (image, strides[_OUT]), (column, FLOAT_SIZE))
        code.write(out_cell, code.load(total))
    return code.finished()
