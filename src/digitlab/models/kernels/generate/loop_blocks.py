"""The machine code that takes a thread through its part of a fused loop, block by block.

A *block* is a few rows of one panel. For each block, this code calls the loop's product, if it has
one (see `products.py`), and then the loop's instructions (see `loops.py`). It serves all loops.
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
    """The kernel of every fused loop. Its record says which product and instructions to call."""
    code, given, loop = begin_kernel(LoopRecord)
    product, has_listed_rows = loop.product, loop.row_count != 0
    row_count = code.variable(loop.rows * given.images)
    with code.if_then(has_listed_rows):
        code.store(code.read_word(loop.row_count, INT), row_count)
    rows, columns = code.load_word(row_count), (loop.columns + LANES - 1) // LANES * LANES
    panels = (columns + PANEL - 1) // PANEL

    with code.upto(panels) as turn:
        # Listed rows go backwards, to begin with what the product has just left in the cache.
        panel = code.choose(has_listed_rows, panels - 1 - turn, turn)
        width, is_last = (columns - panel * PANEL).at_most(PANEL), panel == panels - 1
        first_row, bottom = _my_rows(code, given, (rows, columns), panel, width)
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


def _my_rows(
    code: Builder, given: KernelArguments, shape: tuple[Word, Word], panel: Word, width: Word
) -> tuple[Word, Word]:
    """The start and the stop of the rows that this thread computes in this panel.

    The cells are counted panel by panel, and divided evenly. So a thread gets whole panels where
    it can, and keeps their weights in its own cache. A panel is cut at the edge of a tile.
    """
    rows, columns = shape
    borders = code.variable(0), code.variable(rows)
    with code.if_then(given.parts > 1):
        for border, cell in zip(borders, given.my_range(rows * columns), strict=True):
            row = (cell - panel * PANEL * rows).at_least(0) // width
            nearest_edge = (row + TILE_ROWS // 2) // TILE_ROWS * TILE_ROWS
            code.store(code.choose(row < rows, nearest_edge.at_most(rows), rows), border)
    return code.load_word(borders[0]), code.load_word(borders[1])
