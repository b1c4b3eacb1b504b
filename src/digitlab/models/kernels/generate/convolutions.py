"""The machine code of a convolution and of its two gradients, for a group of images.

`winograd.py` has the method, and `ConvolutionNode` the operands of each part. Transformed tiles
wait in the scratch memory, which is a list of *slots*. A slot holds the matrix for one point, with
a row for each tile and a column for each channel. `strides` are the row strides of the views.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from digitlab.core.files import Array
from digitlab.models.kernels.generate import native
from digitlab.models.kernels.generate.builder import FLOAT, Source, Value
from digitlab.models.kernels.generate.calls import begin_image_kernel
from digitlab.models.kernels.generate.products import Address, multiply
from digitlab.models.kernels.generate.words import WORD
from digitlab.models.kernels.memory import FLOAT_SIZE
from digitlab.models.kernels.trace.nodes import ConvolutionPart
from digitlab.models.kernels.winograd import ConvolutionPlan, row_size, transforms, transposed

FIRST, SECOND, OUT = range(3)  # a convolution's views


def build_convolution(
    part: ConvolutionPart, plan: ConvolutionPlan, strides: tuple[int, ...]
) -> Source:
    """The code of a convolution or of one of its gradients, as `part` says."""
    writer = (_DirectWriter if plan.direct else _WinogradWriter)(plan, strides)
    getattr(writer, part)()
    return writer.code.finished()


def build_filters(part: ConvolutionPart, plan: ConvolutionPlan, strides: tuple[int, ...]) -> Source:
    """The code that transforms each filter g to G g G'. For the input's gradient it reads W.T."""
    writer = _WinogradWriter(plan, strides)
    if part == "forward":
        writer.filters(plan.channels, plan.filters, tap_stride=plan.channels * strides[0])
    else:
        writer.filters(plan.filters, plan.channels, tap_stride=FLOAT_SIZE * plan.channels)
    return writer.code.finished()


class _ConvolutionWriter:
    """A subclass has a method for each part of a convolution, which writes that part's code."""

    def __init__(self, plan: ConvolutionPlan, strides: tuple[int, ...]) -> None:
        self.plan, self.strides = plan, strides
        self.code, given, self.starts = begin_image_kernel(len(strides))
        self.scratch, self.images = given.scratch, given.images


class _DirectWriter(_ConvolutionWriter):
    """Convolves by plain sums, for images of one channel that each lie in one row."""

    def forward(self) -> None:
        plan, code, (_, W, z) = self.plan, self.code, self.starts
        (height, width), k = plan.places, plan.kernel
        with self._padded_images() as (image, pixel), code.upto(height) as y:
            line = code.at(y, image, height)
            multiply(
                code,
                shape=(width, plan.filters),
                depths=[k, k],
                left=lambda x, i, j: pixel(code.add(y, i), code.add(x, j)),
                right=lambda i, j: code.at(W, code.at(j, i, k), self.strides[SECOND]),
                out=lambda x: code.at(z, code.at(x, line, width), self.strides[OUT]),
            )

    def filter_gradient(self) -> None:
        plan, code, (_, d, out) = self.plan, self.code, self.starts
        (height, width), k = plan.places, WORD(plan.kernel)
        with self._padded_images() as (image, pixel):

            def under_tap(tap: Value, y: Value, x: Value) -> Value:
                return pixel(code.add(y, code.udiv(tap, k)), code.add(x, code.urem(tap, k)))

            first_pixel = code.at(d, image, height * width * self.strides[SECOND])
            gradient = code.at(out, image, self.strides[OUT])
            multiply(
                code,
                shape=(plan.kernel**2, plan.filters),
                depths=[height, width],
                left=under_tap,
                right=lambda y, x: code.at(first_pixel, code.at(x, y, width), self.strides[SECOND]),
                out=lambda tap: code.at(gradient, tap, row_size(plan.filters)),
            )

    @contextmanager
    def _padded_images(self) -> Iterator[tuple[Value, Address]]:
        """Loop over the images, and copy each to the scratch memory with blank margins.

        Yield the image's number, and a function from (y, x) to the address of a padded pixel.
        """
        plan, code, (height, width) = self.plan, self.code, self.plan.shape
        line = FLOAT_SIZE * (plan.places[1] + plan.kernel - 1)

        def pixel(y: Value, x: Value) -> Value:
            return code.offset(self.scratch, (y, line), (x, FLOAT_SIZE))

        code.clear(self.scratch, WORD(plan.scratch_size))
        with code.upto(self.images) as image:
            source = code.at(self.starts[FIRST], image, self.strides[FIRST])
            with code.upto(height) as y:
                within = pixel(code.at(y, plan.margin), plan.margin)
                code.copy(within, code.at(source, y, FLOAT_SIZE * width), width)
            yield image, pixel


class _WinogradWriter(_ConvolutionWriter):
    """Convolves by Winograd's method: transform the tiles, multiply, and transform back."""

    def __init__(self, plan: ConvolutionPlan, strides: tuple[int, ...]) -> None:
        super().__init__(plan, strides)
        self.vector = ir.VectorType(FLOAT, 16 if native.has_avx512() else 8)
        self.A, self.B, self.G = transforms(plan.side, plan.kernel)

    def forward(self) -> None:
        plan = self.plan
        self._to_points(FIRST, self.B, plan.channels, of_input=True)
        self._multiply_by_filters(plan.channels, plan.filters)
        with self._each_tile(OUT, plan.filters, 0, of_input=False) as (pixels, points):
            self._transform(transposed(self.A), points, pixels)

    def input_gradient(self) -> None:
        """The steps of `forward` in reverse. The input's tiles overlap, so gradients add up."""
        plan, code = self.plan, self.code
        self._to_points(FIRST, self.A, plan.filters, of_input=False)
        self._multiply_by_filters(plan.filters, plan.channels)
        image_size = plan.shape[0] * plan.shape[1] * self.strides[OUT]
        code.clear(self.starts[OUT], code.mul(self.images, WORD(image_size)))
        with self._each_tile(OUT, plan.channels, 0, of_input=True) as (pixels, points):
            self._transform(transposed(self.B), points, pixels, adding=True)

    def filter_gradient(self) -> None:
        plan, code, point_count = self.plan, self.code, self.plan.span**2
        x_stride, d_stride = row_size(plan.channels), row_size(plan.filters)
        self._to_points(FIRST, self.B, plan.channels, of_input=True)
        self._to_points(SECOND, self.A, plan.filters, of_input=False, slot=1 + point_count)
        with code.upto(point_count) as point:
            x, d = self._slot(1, point), self._slot(1 + point_count, point)
            multiply(
                code,
                shape=(plan.channels, plan.filters),
                depths=[code.mul(self.images, WORD(plan.tiles[0] * plan.tiles[1]))],
                left=lambda channel, tile: code.offset(x, (tile, x_stride), (channel, FLOAT_SIZE)),
                right=lambda tile: code.at(d, tile, d_stride),
                out=lambda channel: code.at(self._slot(0, point), channel, d_stride),
            )
        with code.upto(plan.channels) as channel, self._each_vector(plan.filters) as offset:
            start = code.at(offset, channel, d_stride)
            points = self._square(code.add(self.scratch, start), plan.span, plan.point_size)
            out = code.add(self.starts[OUT], start)
            taps = self._square(out, plan.kernel, plan.channels * d_stride)
            self._transform(transposed(self.G), points, taps)

    def filters(self, rows: int, columns: int, tap_stride: int) -> None:
        """Transform the filters into a matrix of this shape for each point."""
        code, plan, (source, out) = self.code, self.plan, self.starts
        with code.upto(rows) as row, self._each_vector(columns) as offset:
            first_tap = code.at(code.add(source, offset), row, self.strides[0])
            first_point = code.at(code.add(out, offset), row, row_size(columns))
            taps = self._square(first_tap, plan.kernel, tap_stride)
            self._transform(self.G, taps, self._square(first_point, plan.span, self.strides[1]))

    def _to_points(
        self, view: int, T: list[Array], columns: int, of_input: bool, slot: int = 1
    ) -> None:
        """Transform the tiles of a view's images by T, into the slots from `slot` on."""
        with self._each_tile(view, columns, slot, of_input) as (pixels, points):
            self._transform(T, pixels, points)

    def _multiply_by_filters(self, depth: int, columns: int) -> None:
        """Multiply each point's tiles by its filters, into the slot before, which is free."""
        plan, code = self.plan, self.code
        with code.upto(plan.span**2) as point:
            tiles = self._slot(1, point)
            filters = code.at(self.starts[SECOND], point, self.strides[SECOND])
            multiply(
                code,
                shape=(plan.group * plan.tiles[0] * plan.tiles[1], columns),
                depths=[depth],
                left=lambda tile, k: code.offset(tiles, (tile, row_size(depth)), (k, FLOAT_SIZE)),
                right=lambda k: code.at(filters, k, row_size(columns)),
                out=lambda tile: code.at(self._slot(0, point), tile, row_size(columns)),
            )

    @contextmanager
    def _each_tile(
        self, view: int, columns: int, slot: int, of_input: bool
    ) -> Iterator[tuple[Address, Address]]:
        """Loop over the tiles and their vectors of channels. Yield where pixels and points are.

        The view's images are of the size before the convolution if `of_input`, or else after it.
        """
        plan, code, (down, across) = self.plan, self.code, self.plan.tiles
        shape, margin, span = plan.places, 0, plan.side
        if of_input:
            shape, margin, span = plan.shape, plan.margin, plan.span
        beyond = code.address_of(code.variable(self.vector(None)))  # stands for any pixel outside
        with code.upto(self.images) as image, code.upto(down) as y, code.upto(across) as x:
            tile = code.offset(x, (y, across), (image, down * across))
            with self._each_vector(columns) as offset:

                def pixel(i: Value, j: Value) -> Value:
                    line = code.offset(i, (y, plan.side), (-margin, 1))
                    column = code.offset(j, (x, plan.side), (-margin, 1))
                    row = code.offset(column, (line, shape[1]), (image, shape[0] * shape[1]))
                    address = code.at(code.add(self.starts[view], offset), row, self.strides[view])
                    for index, size, tiles in zip((line, column), shape, plan.tiles, strict=True):
                        if margin or (tiles - 1) * plan.side + span > size:
                            inside = code.icmp_unsigned("<", index, WORD(size))
                            address = code.select(inside, address, beyond)
                    return address

                first = code.at(self._slot(slot, 0), tile, row_size(columns))
                yield pixel, self._square(code.add(first, offset), plan.span, plan.point_size)

    def _transform(
        self, T: list[Array], source: Address, out: Address, adding: bool = False
    ) -> None:
        """Write out = T source T' for a vector of channels: down the columns, then across."""
        code, before, after = self.code, T[0].shape[1], len(T[-1])
        with code.goto_entry_block():
            between = code.address_of(code.alloca(self.vector, before * after))
        halfway = self._square(between, before, FLOAT_SIZE * self.vector.count)
        with code.upto(before) as j:
            column = [code.read(source(WORD(n), j), self.vector) for n in range(before)]
            for i, value in enumerate(self._times(T, column)):
                code.write(halfway(WORD(i), j), value)
        with code.upto(after) as i:
            row = [code.read(halfway(i, WORD(n)), self.vector) for n in range(before)]
            for k, value in enumerate(self._times(T, row)):
                address = out(i, WORD(k))
                if adding:
                    value = code.fadd(code.read(address, self.vector), value)
                code.write(address, value)

    def _times(self, factors: list[Array], values: list[Value]) -> list[Value]:
        """Multiply a column of vectors by a known matrix, which is given as factors."""
        for factor in factors:
            values = [self._dot(row, values) for row in factor.tolist()]
        return values

    def _dot(self, weights: list[float], values: list[Value]) -> Value:
        """The sum of the values times known weights.

        Weights of 0 are left out. A weight of 1 goes first, where it needs no multiplication.
        """
        code, total = self.code, None
        terms = sorted(zip(weights, values, strict=True), key=lambda term: term[0] != 1)
        for weight, value in terms:
            if abs(weight) > 1e-9:
                factors = self.vector(float(weight)), value
                total = code.fmul(*factors) if total is None else code.multiply_add(*factors, total)
        return total or self.vector(None)

    def _square(self, start: Value, side: int, stride: int) -> Address:
        """A function from (i, j) to the address of that cell, in a square stored row by row."""
        return lambda i, j: self.code.offset(start, (i, side * stride), (j, stride))

    def _slot(self, first: int, point: Value) -> Value:
        """The address of a point's matrix, where point 0 has the slot `first`."""
        size = self.plan.point_size
        return self.code.offset(self.scratch, (first, size), (point, size))

    def _each_vector(self, columns: int) -> Any:
        """Loop over the offsets of the vectors in a row."""
        return self.code.loop(0, FLOAT_SIZE * columns, FLOAT_SIZE * self.vector.count)
