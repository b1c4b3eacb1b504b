"""Writing kernels as the table that the runner reads. `program_layout.py` defines its records.

This is also where each kernel's machine code is asked for, since its address goes into the table.
"""

import struct
from collections.abc import Sequence
from typing import Any

from digitlab.models.kernels import program_layout as layout
from digitlab.models.kernels.generate.convolutions import build_convolution, build_filters
from digitlab.models.kernels.generate.feeds import build_read, build_write
from digitlab.models.kernels.generate.loop_blocks import build_loop_blocks
from digitlab.models.kernels.generate.loops import build_loop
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
    """The table for these kernels. `inputs` and `results` are the addresses of feed records."""
    return b"".join(_kernel(kernel, inputs, results) for kernel in scheduled)


def _kernel(kernel: Kernel, inputs: Sequence[int], results: Sequence[int]) -> bytes:
    """One kernel's entry in the table."""
    record: Any
    match kernel:
        case FusedLoop():
            return _loop(kernel)
        case Chain():
            return _chain(kernel)
        case kernels.ReadKernel():
            dense = _view(kernel.dense) if kernel.dense else ViewRecord()
            sparse = _sparse(kernel.sparse) if kernel.sparse else SparseRecord()
            code = address_of(build_read, bool(kernel.sparse))
            record = layout.ReadRecord(inputs[kernel.index], *kernel.shape, dense, sparse)
        case kernels.WriteKernel(index, source):
            code = address_of(build_write)
            record = layout.WriteRecord(results[index], *source.shape, _view(source))
        case kernels.TransposeKernel(source, out):
            code, record = address_of(build_transpose), _matrices(source, out)
        case kernels.RowReductionKernel(source, out, op):
            code, record = address_of(build_row_reduction, op), _matrices(source, out)
        case kernels.SparseTransposeKernel():
            shape = kernel.source.entries.shape[0], kernel.out.entries.shape[0]
            views = _sparse(kernel.source), _sparse(kernel.out)
            code = address_of(build_sparse_transpose)
            record = layout.SparseTransposeRecord(*shape, *views)
        case _:
            return _image_kernel(kernel)
    return _entry(code, packed(record))


def _entry(code: int, *parts: bytes) -> bytes:
    """A kernel's entry in the table: its header, and then these parts of its record."""
    record = b"".join(parts)
    return packed(Header(code, size_of(Header) + len(record))) + record


def _chain(chain: Chain) -> bytes:
    members = b"".join(
        _loop(member, chain) if isinstance(member, FusedLoop) else _image_kernel(member, chain)
        for member in chain.members
    )
    record = layout.ChainRecord(chain.images, chain.group, len(members))
    return _entry(address_of(build_chain), packed(record), members)


def _loop(loop: FusedLoop, chain: Chain | None = None) -> bytes:
    """The entry of a fused loop, which stands alone or is a member of this chain."""
    rows, columns = loop.shape
    views, row_count = loop.operands, 0
    if loop.only_rows:
        views, row_count = [*views, loop.only_rows.entries], _view(loop.only_rows.counts).address
    last_width = round_up((columns - 1) % PANEL + 1, LANES)
    widths = PANEL if columns > PANEL else last_width, last_width

    # Code for a known width is quicker, but has to be compiled for each. Only short loops repay it.
    recipe = tuple(loop.instructions), len(views), bool(loop.only_rows)
    if loop.images or loop.only_rows:
        code, last_code = (address_of(build_loop, *recipe, width) for width in widths)
    else:
        code = last_code = address_of(build_loop, *recipe, 0)

    product = _product(loop.product, widths) if loop.product else layout.ProductRecord()
    rows = rows // chain.images if chain else rows
    record = layout.LoopRecord(rows, columns, code, last_code, row_count, product)
    operands = [packed(_view(view, _rows_per_group(view, chain))) for view in views]
    constants = struct.pack("f4x" * len(loop.constants), *loop.constants)  # each in a word
    return _entry(address_of(build_loop_blocks), packed(record), *operands, constants)


def _product(factors: kernels.Factors, widths: tuple[int, int]) -> layout.ProductRecord:
    """The record of a loop's product. `widths` are those of a whole panel and of the last one."""
    sparse = isinstance(factors.left, SparseView)
    code, last_code = (address_of(build_product, sparse, factors.right_is_bytes, n) for n in widths)
    counts, column_stride = ViewRecord(), FLOAT_SIZE
    if isinstance(factors.left, SparseView):
        left, counts = _sparse(factors.left)
    else:
        left = _view(factors.left)
    if factors.left_transposed:
        left, column_stride = left._replace(row_stride=FLOAT_SIZE), left.row_stride
    right = _view(factors.right)
    return layout.ProductRecord(factors.depth, code, last_code, left, column_stride, counts, right)


def _image_kernel(kernel: Kernel, chain: Chain | None = None) -> bytes:
    """The entry of a kernel whose code is made for its shapes, and whose record is its views."""
    strides = tuple(view.row_stride for view in kernel.views)
    rows = [_rows_per_group(view, chain) for view in kernel.views]
    match kernel:
        case kernels.RegroupKernel(source, out):
            flat, tall = sorted([source.shape, out.shape])
            image = tall[0] // flat[0], tall[1]
            if kernel.sums:
                code = address_of(build_image_sums, image, strides)
            else:
                code = address_of(build_reshape, flat == out.shape, image, strides)
        case kernels.FilterKernel(part=part, plan=plan):
            code = address_of(build_filters, part, plan, strides)
        case kernels.ConvolutionKernel(part, plan):
            assert chain
            code = address_of(build_convolution, part, plan, strides)
            if part == "filter_gradient":
                rows[2] = chain.group // plan.group  # a row for each of the plan's groups
            else:
                rows[1] = 0  # all images have the same filters
        case _:
            raise NotImplementedError(f"there is no encoding for {kernel}")
    operands = [packed(_view(view, count)) for view, count in zip(kernel.views, rows, strict=True)]
    return _entry(code, *operands)


def _rows_per_group(view: BufferView, chain: Chain | None) -> int:
    """How many of the view's rows belong to one group of the chain's images, or 0 without one."""
    return view.shape[0] // chain.images * chain.group if chain else 0


def _view(view: BufferView, rows_per_group: int = 0) -> ViewRecord:
    """The record of a view. In a chain, each group of images has `rows_per_group` of its rows."""
    buffer = view.buffer
    return ViewRecord(
        address=buffer.address + view.offset,
        row_stride=view.row_stride,
        panel_stride=view.panel_stride,
        group_stride=0 if buffer.per_thread else rows_per_group * view.row_stride,
        thread_stride=buffer.size if buffer.per_thread else 0,
    )


def _sparse(view: SparseView) -> SparseRecord:
    return SparseRecord(_view(view.entries), _view(view.counts))


def _matrices(source: BufferView, out: BufferView) -> layout.MatrixRecord:
    return layout.MatrixRecord(*source.shape, _view(source), _view(out))
