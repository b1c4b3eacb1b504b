"""Writing kernels as the table that the runner reads. `program_layout.py` defines its records.

Each kernel has an *entry* in the table: a header with the address of the kernel's machine code, and
then a record with its sizes and addresses. Asking `address_of` for that address is what compiles
the code.

A *view* says where a matrix lies in memory, and a *panel* is 64 of its columns. A *chain* is a run
of kernels that one thread applies to a small *group* of images before it takes the next group.
"""

import struct
from collections.abc import Sequence
from typing import Any

from digitlab.models.kernels import program_layout as layout
from digitlab.models.kernels.generate.convolutions import (
    OUT,
    SECOND,
    build_convolution,
    build_filters,
)
from digitlab.models.kernels.generate.feeds import build_read, build_write
from digitlab.models.kernels.generate.loop_blocks import build_loop_blocks
from digitlab.models.kernels.generate.loops import ANY_WIDTH, build_loop
from digitlab.models.kernels.generate.native import address_of
from digitlab.models.kernels.generate.products import build_product
from digitlab.models.kernels.generate.regrouping import build_image_sums, build_reshape
from digitlab.models.kernels.generate.row_reductions import build_row_reduction
from digitlab.models.kernels.generate.runner import build_chain
from digitlab.models.kernels.generate.transposes import build_sparse_transpose, build_transpose
from digitlab.models.kernels.memory import (
    FLOAT_SIZE,
    LANES,
    PANEL,
    BufferView,
    SparseView,
    round_up,
)
from digitlab.models.kernels.program_layout import (
    Header,
    SparseRecord,
    ViewRecord,
    packed,
    size_of,
)
from digitlab.models.kernels.schedule import kernels
from digitlab.models.kernels.schedule.kernels import Chain, FusedLoop, Kernel


def encode(scheduled: list[Kernel], inputs: Sequence[int], results: Sequence[int]) -> bytes:
    """The table for these kernels, as bytes.

    `inputs` and `results` hold the address of the `FeedRecord` for each input and each result.
    """
    return b"".join(_kernel(kernel, inputs, results) for kernel in scheduled)


def _kernel(kernel: Kernel, inputs: Sequence[int], results: Sequence[int]) -> bytes:
    """One kernel's entry in the table. `inputs` and `results` are addresses of `FeedRecord`s."""
    record: Any
    match kernel:
        case FusedLoop():
            return _loop_entry(kernel)
        case Chain():
            return _chain_entry(kernel)
        case kernels.ReadKernel():
            dense = _view_record(kernel.dense) if kernel.dense else ViewRecord()
            sparse = _sparse_record(kernel.sparse) if kernel.sparse else SparseRecord()
            code = address_of(build_read, bool(kernel.sparse))
            record = layout.ReadRecord(inputs[kernel.index], *kernel.shape, dense, sparse)
        case kernels.WriteKernel(index, source):
            code = address_of(build_write)
            record = layout.WriteRecord(results[index], *source.shape, _view_record(source))
        case kernels.TransposeKernel(source, out):
            code, record = address_of(build_transpose), _matrix_record(source, out)
        case kernels.RowReductionKernel(source, out, op):
            code, record = address_of(build_row_reduction, op), _matrix_record(source, out)
        case kernels.SparseTransposeKernel():
            shape = kernel.source.entries.shape[0], kernel.out.entries.shape[0]
            views = _sparse_record(kernel.source), _sparse_record(kernel.out)
            code = address_of(build_sparse_transpose)
            record = layout.SparseTransposeRecord(*shape, *views)
        case _:
            return _image_kernel_entry(kernel)
    return _entry(code, packed(record))


def _entry(code: int, *parts: bytes) -> bytes:
    """A kernel's entry: a header for the machine code at `code`, and then the record's `parts`."""
    record = b"".join(parts)
    return packed(Header(code, size_of(Header) + len(record))) + record


def _chain_entry(chain: Chain) -> bytes:
    """A chain's entry in the table, which contains the entries of its member kernels."""
    members = b"".join(
        _loop_entry(member, chain)
        if isinstance(member, FusedLoop)
        else _image_kernel_entry(member, chain)
        for member in chain.members
    )
    record = layout.ChainRecord(chain.images, chain.group, len(members))
    return _entry(address_of(build_chain), packed(record), members)


def _loop_entry(loop: FusedLoop, chain: Chain | None = None) -> bytes:
    """The entry of a fused loop, which applies elementwise instructions to each cell of a matrix.

    `chain` is the chain that the loop is a member of, if any. The loop's record is followed by a
    record for each view that the instructions use, and then by their constants.
    """
    rows, columns = loop.shape
    views, row_count = loop.operands, 0
    if loop.only_rows:  # the list of the rows to visit is passed as one more view
        views = [*views, loop.only_rows.entries]
        row_count = _view_record(loop.only_rows.counts).address
    columns_in_last_panel = (columns - 1) % PANEL + 1
    last_width = round_up(columns_in_last_panel, LANES)
    first_width = PANEL if columns > PANEL else last_width
    widths = first_width, last_width

    # Code for a fixed panel width is quicker, but must be compiled again for each width. That is
    # worth it only for short loops, which are those over images or over a list of rows.
    recipe = tuple(loop.instructions), len(views), bool(loop.only_rows)
    if loop.images or loop.only_rows:
        code, last_code = (address_of(build_loop, *recipe, width) for width in widths)
    else:
        code = last_code = address_of(build_loop, *recipe, ANY_WIDTH)

    product = _product_record(loop.product, widths) if loop.product else layout.ProductRecord()
    rows = rows // chain.images if chain else rows
    record = layout.LoopRecord(rows, columns, code, last_code, row_count, product)
    operands = [packed(_view_record(view, _rows_per_group(view, chain))) for view in views]
    constants = struct.pack("f4x" * len(loop.constants), *loop.constants)  # each padded to 8 bytes
    return _entry(address_of(build_loop_blocks), packed(record), *operands, constants)


def _product_record(factors: kernels.Factors, widths: tuple[int, int]) -> layout.ProductRecord:
    """The record of a loop's matrix product. `widths` are those of its first and last panel."""
    sparse = isinstance(factors.left, SparseView)
    code, last_code = (address_of(build_product, sparse, factors.right_is_bytes, n) for n in widths)
    counts, column_stride = ViewRecord(), FLOAT_SIZE
    if isinstance(factors.left, SparseView):
        left, counts = _sparse_record(factors.left)
    else:
        left = _view_record(factors.left)
    if factors.left_transposed:  # swapping the two strides reads the view as its transpose
        left, column_stride = left._replace(row_stride=FLOAT_SIZE), left.row_stride
    right = _view_record(factors.right)
    return layout.ProductRecord(factors.depth, code, last_code, left, column_stride, counts, right)


def _image_kernel_entry(kernel: Kernel, chain: Chain | None = None) -> bytes:
    """The entry of a convolution, a transform of its filters, or a reshape or sum of images.

    The shapes and row strides are compiled into such a kernel's code, so its record is only a list
    of views. `chain` is the chain that the kernel is a member of, if any.
    """
    strides = tuple(view.row_stride for view in kernel.views)
    group_rows = [_rows_per_group(view, chain) for view in kernel.views]
    match kernel:
        case kernels.RegroupKernel(source, out):
            # An image takes one row of the flat matrix, and several rows of the tall matrix.
            flat, tall = sorted([source.shape, out.shape])
            image_shape = tall[0] // flat[0], tall[1]
            if kernel.sums:
                code = address_of(build_image_sums, image_shape, strides)
            else:
                joins = flat == out.shape
                code = address_of(build_reshape, joins, image_shape, strides)
        case kernels.FilterKernel(part=part, plan=plan):
            code = address_of(build_filters, part, plan, strides)
        case kernels.ConvolutionKernel(part, plan):
            assert chain
            code = address_of(build_convolution, part, plan, strides)
            if part == "filter_gradient":
                # The result has one row for every `plan.group` images.
                group_rows[OUT] = chain.group // plan.group
            else:
                group_rows[SECOND] = 0  # every group of images reads the same filters
        case _:
            raise NotImplementedError(f"there is no encoding for {kernel}")
    operands = [
        packed(_view_record(view, count))
        for view, count in zip(kernel.views, group_rows, strict=True)
    ]
    return _entry(code, *operands)


def _rows_per_group(view: BufferView, chain: Chain | None) -> int:
    """How many of the view's rows belong to one group of images. It is 0 if there is no chain."""
    return view.shape[0] // chain.images * chain.group if chain else 0


def _view_record(view: BufferView, rows_per_group: int = 0) -> ViewRecord:
    """The record of a view. In a chain, each group of images has `rows_per_group` of its rows.

    If each thread has its own copy of the buffer, the thread reuses that copy for every group.
    """
    buffer = view.buffer
    return ViewRecord(
        address=buffer.address + view.offset,
        row_stride=view.row_stride,
        panel_stride=view.panel_stride,
        group_stride=0 if buffer.per_thread else rows_per_group * view.row_stride,
        thread_stride=buffer.size if buffer.per_thread else 0,
    )


def _sparse_record(view: SparseView) -> SparseRecord:
    """The record of a sparse matrix: where its rows' entries are, and where their counts are."""
    return SparseRecord(_view_record(view.entries), _view_record(view.counts))


def _matrix_record(source: BufferView, out: BufferView) -> layout.MatrixRecord:
    """The record of a kernel that reads the dense matrix `source` and writes `out`."""
    return layout.MatrixRecord(*source.shape, _view_record(source), _view_record(out))
