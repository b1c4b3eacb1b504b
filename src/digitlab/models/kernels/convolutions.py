"""The code of a convolution and of its two gradients, for a group of images.

Tiles wait in the scratch memory as a matrix for each point of the transform, with a row per tile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir

from digitlab.core.files import Array
from digitlab.models.kernels.lanes import FLOAT, WORD, Code
from digitlab.models.kernels.native import has_avx512
from digitlab.models.kernels.products import Address, multiply
from digitlab.models.kernels.winograd import Plan, matrices, pitch_of, transposed


def build(name: str, plan: Plan, pitches: tuple[int, ...]) -> tuple[str, str]:
    """The function takes the table of its places, the scratch memory and the number of images."""
    layer = _Layer(plan, pitches)
    getattr(layer, name if plan.side else f"{name}_directly")()
    return layer.code.finished()


class _Layer:
    def __init__(self, plan: Plan, pitches: tuple[int, ...]) -> None:
        self.plan, self.pitches, self.code = plan, pitches, (code := Code.of_function(3))
        table, self.scratch, self.count = code.function.args
        self.places = [code.read(code.at(table, slot, 24), WORD) for slot in range(len(pitches))]
        self.kind = ir.VectorType(FLOAT, 16 if has_avx512() else 8)
        if plan.side:
            self.A, self.B, self.G = matrices(plan.side, plan.kernel)

    def filters_to_convolve(self) -> None:
        """G g G' for each filter and channel, from W."""
        self._filters(self.plan.channels, self.plan.filters, self.plan.channels * self.pitches[0])

    def filters_to_spread(self) -> None:
        """The same from W', whose rows are the filters."""
        self._filters(self.plan.filters, self.plan.channels, 4 * self.plan.channels)

    def convolve(self) -> None:
        """From x and the transformed filters, to z."""
        plan = self.plan
        self._tiles(0, self.B, plan.channels, 1, inputs=True)
        self._mix(plan.channels, plan.filters)
        self._tiles(2, transposed(self.A), plan.filters, 0, inputs=False)

    def spread(self) -> None:
        """From d and the transformed filters, to the gradient by x: `convolve` backwards."""
        plan, code = self.plan, self.code
        self._tiles(0, self.A, plan.filters, 1, inputs=False)
        self._mix(plan.filters, plan.channels)
        area = plan.shape[0] * plan.shape[1]
        code.clear(self.places[2], code.mul(self.count, WORD(area * self.pitches[2])))
        self._tiles(2, transposed(self.B), plan.channels, 0, inputs=True)

    def correlate(self) -> None:
        """From x and d, to these images' part of the gradient by W."""
        plan, code, points = self.plan, self.code, self.plan.span**2
        C, K = plan.channels, plan.filters
        self._tiles(0, self.B, C, 1, inputs=True)
        self._tiles(1, self.A, K, 1 + points, inputs=False)
        tiles = code.mul(self.count, WORD(plan.tiles[0] * plan.tiles[1]))
        with code.upto(points) as point:
            x, d = (self._slot(first, point) for first in (1, 1 + points))
            multiply(
                code, (C, K), [tiles],
                lambda c, tile: code.offset(x, (tile, pitch_of(C)), (c, 4)),
                lambda tile: code.at(d, tile, pitch_of(K)),
                lambda c: code.at(self._slot(0, point), c, pitch_of(K)),
            )  # fmt: skip
        with code.upto(C) as c, self._lanes(K) as lane:
            start = code.at(lane, c, pitch_of(K))
            self._transform(
                transposed(self.G),
                self._square(code.add(self.scratch, start), plan.span, plan.slot),
                self._square(code.add(self.places[2], start), plan.kernel, C * pitch_of(K)),
            )

    def convolve_directly(self) -> None:
        plan, code, (_, W, z) = self.plan, self.code, self.places
        with self._grey_images() as (image, pixel), code.upto(plan.places[0]) as y:
            row = code.at(y, image, plan.places[0])
            multiply(
                code, (plan.places[1], plan.filters), [plan.kernel, plan.kernel],
                lambda x, i, j: pixel(code.add(y, i), code.add(x, j)),
                lambda i, j: code.at(W, code.at(j, i, plan.kernel), self.pitches[1]),
                lambda x: code.at(z, code.at(x, row, plan.places[1]), self.pitches[2]),
            )  # fmt: skip

    def correlate_directly(self) -> None:
        plan, code, (_, d, out) = self.plan, self.code, self.places
        (height, width), k = plan.places, WORD(plan.kernel)
        with self._grey_images() as (image, pixel):
            first, part = code.at(d, image, height * width * self.pitches[1]), self.pitches[2]
            multiply(
                code, (plan.kernel**2, plan.filters), [height, width],
                lambda n, y, x: pixel(code.add(y, code.udiv(n, k)), code.add(x, code.urem(n, k))),
                lambda y, x: code.at(first, code.at(x, y, width), self.pitches[1]),
                lambda n: code.offset(out, (image, part), (n, pitch_of(plan.filters))),
            )  # fmt: skip

    @contextmanager
    def _grey_images(self) -> Iterator[tuple[Any, Address]]:
        """Each image's number, and where its pixels are, amid their margins."""
        plan, code, (height, width) = self.plan, self.code, self.plan.shape
        row = 4 * (plan.places[1] + plan.kernel - 1)
        code.clear(self.scratch, WORD(plan.scratch))
        with code.upto(self.count) as image:
            with code.upto(height) as y:
                source = code.offset(self.places[0], (image, self.pitches[0]), (y, 4 * width))
                within = code.offset(self.scratch, (y, row), (plan.margin, row + 4))
                code.copy(within, source, width)
            yield image, lambda y, x: code.offset(self.scratch, (y, row), (x, 4))

    def _filters(self, rows: int, columns: int, tap: int) -> None:
        code, plan, (W, out) = self.code, self.plan, self.places
        with code.upto(rows) as row, self._lanes(columns) as lane:
            source = code.at(code.add(W, lane), row, self.pitches[0])
            target = code.at(code.add(out, lane), row, pitch_of(columns))
            points = self._square(target, plan.span, self.pitches[1])
            self._transform(self.G, self._square(source, plan.kernel, tap), points)

    def _mix(self, depth: int, columns: int) -> None:
        """Each point's tiles times its filters. The result takes the slot before, which is free."""
        plan, code = self.plan, self.code
        with code.upto(plan.span**2) as point:
            tiles, filters = self._slot(1, point), code.at(self.places[1], point, self.pitches[1])
            multiply(
                code, (plan.group * plan.tiles[0] * plan.tiles[1], columns), [depth],
                lambda tile, c: code.offset(tiles, (tile, pitch_of(depth)), (c, 4)),
                lambda c: code.at(filters, c, pitch_of(columns)),
                lambda tile: code.at(self._slot(0, point), tile, pitch_of(columns)),
            )  # fmt: skip

    def _tiles(self, place: int, T: list[Array], columns: int, slot: int, inputs: bool) -> None:
        """Transform the tiles of the images in a place into the slots, or of place 2 from them."""
        plan, code, (down, across) = self.plan, self.code, self.plan.tiles
        shape, margin = (plan.shape, plan.margin) if inputs else (plan.places, 0)
        span = plan.span if inputs else plan.side
        beyond = code.address_of(code.variable(self.kind(None)))
        with code.upto(self.count) as image, code.upto(down) as y, code.upto(across) as x:
            tile = code.offset(x, (y, across), (image, down * across))
            with self._lanes(columns) as lane:

                def pixel(i: Any, j: Any) -> Any:
                    at = [code.offset(n, (t, plan.side), (-margin, 1)) for n, t in ((i, y), (j, x))]
                    row = code.offset(at[1], (at[0], shape[1]), (image, shape[0] * shape[1]))
                    address = code.at(code.add(self.places[place], lane), row, self.pitches[place])
                    for index, size, tiles in zip(at, shape, plan.tiles, strict=True):
                        if margin or (tiles - 1) * plan.side + span > size:
                            inside = code.icmp_unsigned("<", index, WORD(size))
                            address = code.select(inside, address, beyond)
                    return address

                first = code.at(self._slot(slot, 0), tile, pitch_of(columns))
                points = self._square(code.add(first, lane), plan.span, plan.slot)
                if place == 2:
                    self._transform(T, points, pixel, adding=inputs)  # tiles of inputs overlap
                else:
                    self._transform(T, pixel, points)

    def _transform(
        self, T: list[Array], source: Address, out: Address, adding: bool = False
    ) -> None:
        """out = T source T', for a vector of channels."""
        code, before, after, size = self.code, T[0].shape[1], len(T[-1]), 4 * self.kind.count
        with code.goto_entry_block():
            room = code.address_of(code.alloca(self.kind, before * after))
        half = self._square(room, before, size)
        read = partial(code.read, kind=self.kind)
        with code.upto(before) as j:
            column = [read(source(WORD(n), j)) for n in range(before)]
            for i, value in enumerate(self._times(T, column)):
                code.write(half(WORD(i), j), value)
        with code.upto(after) as i:
            row = [read(half(i, WORD(n))) for n in range(before)]
            for k, value in enumerate(self._times(T, row)):
                address = out(i, WORD(k))
                code.write(address, code.fadd(read(address), value) if adding else value)

    def _times(self, factors: list[Array], vector: list[Any]) -> list[Any]:
        for factor in factors:
            vector = [self._dot(row, vector) for row in factor.tolist()]
        return vector

    def _dot(self, row: list[float], vector: list[Any]) -> Any:
        code, total = self.code, None
        for weight, value in sorted(zip(row, vector, strict=True), key=lambda term: term[0] != 1):
            if abs(weight) > 1e-9:
                factors = self.kind(float(weight)), value
                total = code.fmul(*factors) if total is None else code.fma(*factors, total)
        return total or self.kind(None)

    def _square(self, start: Any, side: int, pitch: int) -> Address:
        return lambda i, j: self.code.offset(start, (i, side * pitch), (j, pitch))

    def _slot(self, first: int, point: Any) -> Any:
        size = self.plan.slot
        return self.code.offset(self.scratch, (first, size), (point, size))

    def _lanes(self, columns: int) -> Any:
        return self.code.loop(WORD(0), WORD(4 * columns), 4 * self.kind.count)
