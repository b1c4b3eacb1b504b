"""The machine code of a convolution and of its two gradients, for a group of images.

A convolution takes images x and filters W, and gives z. d is the loss's gradient by z. Each of the
three *parts* works on three matrices, which are called its *views*:

    part              FIRST   SECOND   OUT
    forward           x       W        z
    input_gradient    d       W.T      the gradient by x
    filter_gradient   x       d        the gradient by W

Images have a row for each pixel and a column for each channel. `strides` are the bytes from one row
to the next, for each view. A *tap* is one of the k x k positions in a filter.

Winograd's method (see `winograd.py`) cuts an image into square *tiles*, and transforms each tile's
pixels into a square of *points*. The points are kept in the thread's scratch memory, which is
divided into *slots*. A slot holds the matrix for one point, with a row for each tile and a column
for each channel.

`code` is the `Builder` that the instructions are written to. `code.at(start, i, stride)` is start +
i * stride, and `code.offset` adds several such pairs (i, stride).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from digitlab.core.files import Array
from digitlab.models.kernels.generate.builder import FLOAT, Source, Value, zeros
from digitlab.models.kernels.generate.calls import begin_image_kernel
from digitlab.models.kernels.generate.products import Address, multiply, register_lanes
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import FLOAT_SIZE
from digitlab.models.kernels.trace.nodes import ConvolutionPart
from digitlab.models.kernels.winograd import ConvolutionPlan, row_size, transforms, transposed

FIRST, SECOND, OUT = range(3)  # a convolution's views
# Point p of the transformed tiles is in slot _TILE_SLOT + p. Its product goes one slot lower, which
# is free by then, because the points are multiplied in order.
_PRODUCT_SLOT, _TILE_SLOT = 0, 1
_ROUNDING_NOISE = 1e-9  # an entry of Winograd's matrices that is no larger stands for 0


def build_convolution(
    part: ConvolutionPart, plan: ConvolutionPlan, strides: tuple[int, ...]
) -> Source:
    """The code of a convolution or of one of its gradients, as `part` says."""
    writer = (_DirectWriter if plan.direct else _WinogradWriter)(plan, strides)
    write_part = getattr(writer, part)
    write_part()
    return writer.code.finished()


def build_filters(part: ConvolutionPart, plan: ConvolutionPlan, strides: tuple[int, ...]) -> Source:
    """The code for Winograd's transform of the filters, which turns each g into G @ g @ G.T.

    For the part "forward" the code reads W, in which each tap has a row for each channel. For
    "input_gradient" it reads W.T, in which each tap has a column for each channel.
    """
    writer = _WinogradWriter(plan, strides)
    if part == "forward":
        writer.transform_filters(plan.channels, plan.filters, tap_stride=plan.channels * strides[0])
    else:
        writer.transform_filters(plan.filters, plan.channels, tap_stride=FLOAT_SIZE * plan.channels)
    return writer.code.finished()


class _ConvolutionWriter:
    """Begins a convolution's function. A subclass has a method that writes each part's code.

    `starts` has the address of each view, and `images` is the number of images in the group.
    """

    def __init__(self, plan: ConvolutionPlan, strides: tuple[int, ...]) -> None:
        self.plan, self.strides = plan, strides
        self.code, given, self.starts = begin_image_kernel(len(strides))
        self.scratch, self.images = given.scratch, given.images


class _DirectWriter(_ConvolutionWriter):
    """Convolves by plain sums. The images have one channel, and each is one row of its view."""

    def forward(self) -> None:
        """Write z = x convolved with W, as one matrix product for each line of output pixels."""
        plan, code, (_, W, z) = self.plan, self.code, self.starts
        (height, width), k = plan.places, plan.kernel
        with self._padded_images() as (image, pixel), code.upto(height) as y:
            line = code.at(y, image, height)  # counted through all the group's images
            multiply(
                code,
                shape=(width, plan.filters),
                depths=[k, k],
                left=lambda x, i, j: pixel(code.add(y, i), code.add(x, j)),
                right=lambda i, j: code.at(W, code.at(j, i, k), self.strides[SECOND]),
                out=lambda x: code.at(z, code.at(x, line, width), self.strides[OUT]),
            )

    def filter_gradient(self) -> None:
        """Write each image's gradient by the filters, as one matrix product.

        The gradient for a tap is a sum over all output positions (y, x). Each term is the input
        pixel under that tap, times the row of d for that position.
        """
        plan, code, (_, d, out) = self.plan, self.code, self.starts
        (height, width), k = plan.places, WORD(plan.kernel)
        with self._padded_images() as (image, pixel):

            def pixel_under_tap(tap: Value, y: Value, x: Value) -> Value:
                return pixel(code.add(y, code.udiv(tap, k)), code.add(x, code.urem(tap, k)))

            d_of_image = code.at(d, image, height * width * self.strides[SECOND])
            gradient = code.at(out, image, self.strides[OUT])
            multiply(
                code,
                shape=(plan.kernel**2, plan.filters),
                depths=[height, width],
                left=pixel_under_tap,
                right=lambda y, x: code.at(d_of_image, code.at(x, y, width), self.strides[SECOND]),
                out=lambda tap: code.at(gradient, tap, row_size(plan.filters)),
            )

    @contextmanager
    def _padded_images(self) -> Iterator[tuple[Value, Address]]:
        """Loop over the images, and copy each to the scratch memory with blank margins.

        Yield the image's number, and a function from (y, x) to the address of a padded pixel.
        """
        plan, code, (height, width) = self.plan, self.code, self.plan.shape
        line_size = FLOAT_SIZE * (plan.places[1] + plan.kernel - 1)

        def pixel(y: Value, x: Value) -> Value:
            return code.offset(self.scratch, (y, line_size), (x, FLOAT_SIZE))

        code.clear(self.scratch, WORD(plan.scratch_size))
        with code.upto(self.images) as image:
            source = code.at(self.starts[FIRST], image, self.strides[FIRST])
            with code.upto(height) as y:
                padded_line = pixel(code.at(y, plan.margin), plan.margin)
                code.copy(padded_line, code.at(source, y, FLOAT_SIZE * width), width)
            yield image, pixel


class _WinogradWriter(_ConvolutionWriter):
    """Convolves by Winograd's method: transform the tiles, multiply, and transform back."""

    def __init__(self, plan: ConvolutionPlan, strides: tuple[int, ...]) -> None:
        super().__init__(plan, strides)
        self.vector_type = ir.VectorType(FLOAT, register_lanes())
        self.A, self.B, self.G = transforms(plan.side, plan.kernel)

    def forward(self) -> None:
        """Transform the input's tiles, multiply them by the filters, and transform back into z."""
        plan = self.plan
        self._transform_tiles(FIRST, self.B, plan.channels, input_sized=True)
        self._multiply_by_filters(plan.channels, plan.filters)
        each_tile = self._each_tile(OUT, plan.filters, _PRODUCT_SLOT, input_sized=False)
        with each_tile as (pixels, points):
            self._transform(transposed(self.A), points, pixels)

    def input_gradient(self) -> None:
        """Write the gradient by x, by taking the steps of `forward` in reverse.

        Neighbouring tiles of x overlap, so a pixel can get a term from several tiles. The result is
        therefore cleared first, and each tile's terms are added to it.
        """
        plan, code = self.plan, self.code
        self._transform_tiles(FIRST, self.A, plan.filters, input_sized=False)
        self._multiply_by_filters(plan.filters, plan.channels)
        image_size = plan.shape[0] * plan.shape[1] * self.strides[OUT]
        code.clear(self.starts[OUT], code.mul(self.images, WORD(image_size)))
        each_tile = self._each_tile(OUT, plan.channels, _PRODUCT_SLOT, input_sized=True)
        with each_tile as (pixels, points):
            self._transform(transposed(self.B), points, pixels, adding=True)

    def filter_gradient(self) -> None:
        """Write the gradient by the filters, summed over the group's images.

        The tiles of x and of d are transformed into points. For each point, x.T @ d sums over all
        the tiles, and gives the gradient by the transformed filters. G.T then turns that gradient
        from points back into taps.
        """
        plan, code, point_count = self.plan, self.code, self.plan.span**2
        x_stride, d_stride = row_size(plan.channels), row_size(plan.filters)
        d_slot = _TILE_SLOT + point_count  # the points of d come after the points of x
        self._transform_tiles(FIRST, self.B, plan.channels, input_sized=True)
        self._transform_tiles(SECOND, self.A, plan.filters, input_sized=False, slot=d_slot)
        with code.upto(point_count) as point:
            x, d = self._slot_address(_TILE_SLOT, point), self._slot_address(d_slot, point)
            multiply(
                code,
                shape=(plan.channels, plan.filters),
                depths=[code.mul(self.images, WORD(plan.tiles[0] * plan.tiles[1]))],
                left=lambda channel, tile: code.offset(x, (tile, x_stride), (channel, FLOAT_SIZE)),
                right=lambda tile: code.at(d, tile, d_stride),
                out=lambda channel: code.at(
                    self._slot_address(_PRODUCT_SLOT, point), channel, d_stride
                ),
            )
        with code.upto(plan.channels) as channel, self._each_vector_offset(plan.filters) as offset:
            start = code.at(offset, channel, d_stride)
            first_point = code.add(self.scratch, start)
            points = self._square_addresses(first_point, plan.span, plan.point_size)
            out = code.add(self.starts[OUT], start)
            taps = self._square_addresses(out, plan.kernel, plan.channels * d_stride)
            self._transform(transposed(self.G), points, taps)

    def transform_filters(self, rows: int, columns: int, tap_stride: int) -> None:
        """Transform the k x k taps of the filters into n x n points, by G.

        Each tap and each point is a matrix of `rows` x `columns`. In the source, the taps are
        `tap_stride` bytes apart. In the result, each point's matrix fills one row of the view.
        """
        code, plan, (source, out) = self.code, self.plan, self.starts
        source_stride, out_stride = self.strides
        with code.upto(rows) as row, self._each_vector_offset(columns) as offset:
            first_tap = code.at(code.add(source, offset), row, source_stride)
            first_point = code.at(code.add(out, offset), row, row_size(columns))
            taps = self._square_addresses(first_tap, plan.kernel, tap_stride)
            points = self._square_addresses(first_point, plan.span, out_stride)
            self._transform(self.G, taps, points)

    def _transform_tiles(
        self, view: int, T: list[Array], columns: int, input_sized: bool, slot: int = _TILE_SLOT
    ) -> None:
        """Transform each tile t of a view's images into the points T @ t @ T.T.

        The points are stored in the slots from `slot` on. `columns` is the number of channels.
        `input_sized` is True if the images have the size of x, and False for the size of z.
        """
        with self._each_tile(view, columns, slot, input_sized) as (pixels, points):
            self._transform(T, pixels, points)

    def _multiply_by_filters(self, depth: int, columns: int) -> None:
        """For each point, multiply the transformed tiles by the transformed filters.

        The tiles have `depth` channels, and the product has `columns`. The product overwrites the
        slot of the previous point's tiles, which are no longer needed.
        """
        plan, code = self.plan, self.code
        with code.upto(plan.span**2) as point:
            tiles = self._slot_address(_TILE_SLOT, point)
            filters = code.at(self.starts[SECOND], point, self.strides[SECOND])
            multiply(
                code,
                shape=(plan.group * plan.tiles[0] * plan.tiles[1], columns),
                depths=[depth],
                left=lambda tile, k: code.offset(tiles, (tile, row_size(depth)), (k, FLOAT_SIZE)),
                right=lambda k: code.at(filters, k, row_size(columns)),
                out=lambda tile: code.at(
                    self._slot_address(_PRODUCT_SLOT, point), tile, row_size(columns)
                ),
            )

    @contextmanager
    def _each_tile(
        self, view: int, columns: int, slot: int, input_sized: bool
    ) -> Iterator[tuple[Address, Address]]:
        """Loop over all tiles of a view's images, and over the `columns` channels by vectors.

        Yield two functions. The first gives the address of the tile's pixel (i, j) in the view. The
        second gives the address of its point (i, j), in the slots from `slot` on.

        With `input_sized`, the images have the size of x, and their tiles overlap and cover the
        margins. Otherwise the images have the size of z, and their tiles lie side by side.
        """
        plan, code, (down, across) = self.plan, self.code, self.plan.tiles
        shape, margin, span = plan.places, 0, plan.side
        if input_sized:
            shape, margin, span = plan.shape, plan.margin, plan.span
        # A tile may reach past the image's edge. All pixels out there share this spare vector.
        outside = code.address_of(code.variable(zeros(self.vector_type)))
        with code.upto(self.images) as image, code.upto(down) as y, code.upto(across) as x:
            tile = code.offset(x, (y, across), (image, down * across))
            with self._each_vector_offset(columns) as offset:

                def pixel(i: Value, j: Value) -> Value:
                    """The address of the tile's pixel (i, j), or `outside` if there is none."""
                    line = code.offset(i, (y, plan.side), (-margin, 1))
                    column = code.offset(j, (x, plan.side), (-margin, 1))
                    row = code.offset(column, (line, shape[1]), (image, shape[0] * shape[1]))
                    address = code.at(code.add(self.starts[view], offset), row, self.strides[view])
                    for index, size, tiles in zip((line, column), shape, plan.tiles, strict=True):
                        last_tile_end = (tiles - 1) * plan.side + span
                        if margin or last_tile_end > size:
                            # Compared without its sign, a negative index counts as too large.
                            inside = code.icmp_unsigned("<", index, WORD(size))
                            address = code.select(inside, address, outside)
                    return address

                first = code.at(self._slot_address(slot, 0), tile, row_size(columns))
                point = self._square_addresses(code.add(first, offset), plan.span, plan.point_size)
                yield pixel, point

    def _transform(
        self, T: list[Array], source: Address, out: Address, adding: bool = False
    ) -> None:
        """Write out = T @ source @ T.T, where each cell of the two squares is a vector of channels.

        `source` and `out` give the address of cell (i, j), and T is a list of factors. T is applied
        to each column of the source, and then to each row of that result. With `adding`, the result
        is added to what `out` holds.
        """
        code, source_side, out_side = self.code, T[0].shape[1], len(T[-1])
        with code.goto_entry_block():
            halfway_start = code.address_of(code.alloca(self.vector_type, source_side * out_side))
        vector_size = FLOAT_SIZE * self.vector_type.count
        halfway = self._square_addresses(halfway_start, source_side, vector_size)  # T @ source
        with code.upto(source_side) as j:
            column = [code.read(source(WORD(n), j), self.vector_type) for n in range(source_side)]
            for i, value in enumerate(self._apply_matrix(T, column)):
                code.write(halfway(WORD(i), j), value)
        with code.upto(out_side) as i:
            row = [code.read(halfway(i, WORD(n)), self.vector_type) for n in range(source_side)]
            for k, value in enumerate(self._apply_matrix(T, row)):
                address = out(i, WORD(k))
                if adding:
                    value = code.fadd(code.read(address, self.vector_type), value)
                code.write(address, value)

    def _apply_matrix(self, factors: list[Array], values: list[Value]) -> list[Value]:
        """Multiply a column of vectors by each of these constant matrices in turn."""
        for factor in factors:
            values = [self._weighted_sum(row, values) for row in factor.tolist()]
        return values

    def _weighted_sum(self, weights: list[float], values: list[Value]) -> Value:
        """The sum of weight * value, where the weights are constants and the values are vectors.

        Terms with a weight of 0 are left out. The first term takes a multiplication, and each later
        term a multiply-add. Terms with a weight of 1 are sorted to the front, because LLVM removes
        a multiplication by 1.
        """
        code, total = self.code, None
        terms = sorted(zip(weights, values, strict=True), key=lambda term: term[0] != 1)
        for weight, value in terms:
            if abs(weight) > _ROUNDING_NOISE:
                factors = self.vector_type(float(weight)), value
                total = code.fmul(*factors) if total is None else code.multiply_add(*factors, total)
        return total or zeros(self.vector_type)

    def _square_addresses(self, start: Value, side: int, stride: int) -> Address:
        """A function that gives the address of cell (i, j) in a square of `side` x `side` cells.

        The cells are stored row by row from `start` on, and are `stride` bytes apart.
        """
        return lambda i, j: self.code.offset(start, (i, side * stride), (j, stride))

    def _slot_address(self, first: int, point: Value) -> Value:
        """The address of slot number `first + point`, which holds the matrix for that point."""
        size = self.plan.point_size
        return self.code.offset(self.scratch, (first, size), (point, size))

    def _each_vector_offset(self, columns: int) -> Any:
        """Loop over a row of `columns` floats, and yield the offset in bytes of each vector."""
        return self.code.loop(0, FLOAT_SIZE * columns, FLOAT_SIZE * self.vector_type.count)
