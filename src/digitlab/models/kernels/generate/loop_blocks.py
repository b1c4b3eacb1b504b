"""The machine code that takes a thread through its part of a fused loop, block by block.

A *fused loop* applies elementwise instructions to each cell of a matrix, and one of their operands
may be a matrix product. A *panel* is 64 columns of the matrix, and a *block* is some rows of one
panel. For each block, this code calls the code of the product, if there is one (see `products.py`),
and then the code of the instructions (see `loops.py`).

A loop with *listed rows* visits only the rows that a sparse input names. That is how an update of
the weights skips the rows for blank pixels.
"""

from digitlab.models.kernels.generate.builder import INT, Builder, Source
from digitlab.models.kernels.generate.calls import KernelArguments, begin_kernel
from digitlab.models.kernels.generate.loops import LoopArguments
from digitlab.models.kernels.generate.products import ProductArguments
from digitlab.models.kernels.generate.runner import may_go_on
from digitlab.models.kernels.generate.words import Word
from digitlab.models.kernels.memory import COUNT_SIZE, LANES, PANEL
from digitlab.models.kernels.program_layout import BLOCK_ROWS, TILE_ROWS, LoopRecord, size_of


def build_loop_blocks() -> Source:
    """The kernel that all fused loops share. A loop's record gives the code to call for a block.

    A block of the product is written to the thread's scratch memory, and the instructions read it
    from there. If the loop has no product, all of the thread's rows in a panel are one block.
    """
    code, given, loop = begin_kernel(LoopRecord)
    product, has_listed_rows = loop.product, loop.row_count != 0
    row_count = code.variable(loop.rows * given.images)
    with code.if_then(has_listed_rows):
        code.store(code.read_word(loop.row_count, INT), row_count)
    rows, columns = code.load_word(row_count), loop.columns.divided_rounding_up(LANES) * LANES
    panels = columns.divided_rounding_up(PANEL)

    with code.upto(panels) as turn:
        # Listed rows are weights that an earlier product has just read, panel by panel. The last
        # panels are the most likely to be in the cache still, so this loop goes backwards.
        panel = code.choose(has_listed_rows, panels - 1 - turn, turn)
        width, is_last = (columns - panel * PANEL).at_most(PANEL), panel == panels - 1
        first_row, bottom = _rows_of_this_thread(code, given, (rows, columns), panel, width)
        next_row = code.variable(first_row)
        with code.repeat_while(
            lambda: (code.load_word(next_row) < bottom) & may_go_on(code, given.signals)
        ):
            top, has_product = code.load_word(next_row), product.depth > 0
            height = code.choose(has_product, (bottom - top).at_most(BLOCK_ROWS), bottom - top)
            with code.if_then(has_product):
                left, counts, right = product.left, product.left_counts, product.right
                factors = ProductArguments(
                    left=left.address + given.thread * left.thread_stride + top * left.row_stride,
                    left_row_stride=left.row_stride,
                    left_column_stride=product.left_column_stride,
                    left_counts=(
                        counts.address + given.thread * counts.thread_stride + top * COUNT_SIZE
                    ),
                    right=right.address + panel * right.panel_stride,
                    right_row_stride=right.row_stride,
                    depth=product.depth,
                    rows=height,
                    out=given.scratch,
                )
                code.call_address(code.choose(is_last, product.last_code, product.code), factors)
            block = LoopArguments(
                operands=given.record + size_of(LoopRecord),
                group=given.group,
                thread=given.thread,
                product=given.scratch,
                top=top,
                rows=height,
                panel=panel,
                width=width,
            )
            code.call_address(code.choose(is_last, loop.last_code, loop.code), block)
            code.store(top + height, next_row)
    return code.finished(unroll=False)


def _rows_of_this_thread(
    code: Builder, given: KernelArguments, shape: tuple[Word, Word], panel: Word, width: Word
) -> tuple[Word, Word]:
    """The start and the stop of the rows that this thread computes in a panel of `width` columns.

    The matrix's cells are numbered panel by panel, and each thread gets an equal run of them. So a
    thread gets whole panels where it can, and their weights stay in its own cache. Where two
    threads share a panel, the border between them is rounded to a multiple of `TILE_ROWS`, which is
    the number of rows that a product computes together.
    """
    rows, columns = shape
    borders = code.variable(0), code.variable(rows)
    with code.if_then(given.parts > 1):
        for border, cell in zip(borders, given.my_range(rows * columns), strict=True):
            row = (cell - panel * PANEL * rows).at_least(0) // width
            nearest_edge = (row + TILE_ROWS // 2) // TILE_ROWS * TILE_ROWS
            code.store(code.choose(row < rows, nearest_edge.at_most(rows), rows), border)
    return code.load_word(borders[0]), code.load_word(borders[1])
