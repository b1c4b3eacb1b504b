"""Grouping a traced function's operations into passes, each of which threads can share.

A run of elementwise operations on one shape is one pass. A product waits for the first operation
that needs it and joins that pass, so its sums are used while they are still in the fastest cache.
"""

from fractions import Fraction
from typing import Any

from digitlab.models.kernels.memory import NOWHERE, Place, Room, round_up
from digitlab.models.kernels.native import LANES, STRIP
from digitlab.models.kernels.passes import Kind, Pass, chained
from digitlab.models.kernels.tracing import ELEMENTWISE, Symbol
from digitlab.models.kernels.winograd import Plan, pitch_of

_COMPUTED = {*ELEMENTWISE, "where", "scramble", "neighbour", "corner"}


class Schedule:
    """An input's `detail` is where the runner finds it, and whether it is mostly zeros."""

    def __init__(self, operations: list[Symbol], results: list[tuple[Symbol, Place]]) -> None:
        self.passes: list[Pass] = []
        self._open: Pass | None = None
        self._homes: dict[Symbol, Pass] = {}
        self._places: dict[Symbol, Place] = {}
        self._numbers: set[Symbol] = set()  # the same in all cells: each pass works them out anew
        waiting: list[Symbol] = []
        for x in operations:
            if (
                x.op == "constant"
                or (x.op == "columns" and x.inputs[0].op == "numbers")
                or (x.op in ELEMENTWISE and self._numbers.issuperset(x.inputs))
            ):
                self._numbers.add(x)
            elif x.op in _COMPUTED:
                self._compute(x)
            elif x.op == "product":
                waiting.append(x)
            elif x.op == "assign":
                target, value = x.inputs
                for product in waiting:
                    if product not in self._homes and _reads(product, target):
                        self._compute(product)
                self._store(value, target.detail.place, x.shape).changes = True
            elif x.op in ("convolve", "correlate", "spread"):
                self._convolve(x, x.detail)
            elif x.op in ("join", "cut", "image_sums"):
                self._regroup(x)
            elif x.op == "from_corners":
                self._join_corners(x)
            elif x.op in ("sum", "max"):
                self._places[x] = out = Place.new(*x.shape)
                self._add(Kind.SUM if x.op == "sum" else Kind.MAX, x.inputs[0], out)
            elif x.op == "hstack":
                self._places[x] = out = Place.new(len(x), x.shape[1] + LANES)
                for part in x.inputs:  # in turn, as each may overrun into the next
                    self._store(part, out, part.shape)
                    self._close()
                    out = out._replace(offset=out.offset + 4 * part.shape[1])
        for result, destination in results:
            self._add(Kind.WRITE, result, destination)
        self._close()
        self.passes = chained(self.passes)

    def _call(self, recipe: tuple[Any, ...], places: list[Place], images: int = 0) -> Pass:
        recipe = *recipe, tuple(place.row for place in places)
        self.passes.append(Pass(Kind.CALL, (images, 1), places, recipe=recipe, images=images))
        return self.passes[-1]

    def _convolve(self, x: Symbol, plan: Plan) -> None:
        places = [*map(self._plain, x.inputs), Place.new(*x.shape)]
        if x.op != "correlate" and plan.side:
            rows, columns = (plan.channels, plan.filters)[:: 1 if x.op == "convolve" else -1]
            filters = Place.new(plan.span**2, rows * pitch_of(columns) // 4)
            self._call(("convolutions", f"filters_to_{x.op}", plan), [places[1], filters])
            places[1] = filters
        call = self._call(("convolutions", x.op, plan), places, images=x.images)
        call.group, call.leads = plan.side and plan.group, x.op == "convolve"
        call.scratch, call.work = plan.scratch, x.images * plan.work
        call.heights = {slot: len(y) // x.images for slot, y in enumerate([*x.inputs, x])}
        call.heights |= {2: Fraction(1, plan.group)} if x.op == "correlate" else {1: 0}
        self._places[x] = places[2]

    def _regroup(self, x: Symbol) -> None:
        flat, tall = sorted([x, *x.inputs], key=len)
        recipe = "rows", x.op, (len(tall) // len(flat), tall.shape[1])
        places = [self._plain(x.inputs[0]), Place.new(*x.shape)]
        call = self._call(recipe, places, images=len(flat) if len(flat) > 1 else 0)
        call.heights = {slot: len(y) // len(flat) for slot, y in enumerate([*x.inputs, x])}
        self._places[x] = places[1]

    def _join_corners(self, x: Symbol) -> None:
        (height, width), out = x.detail, Place.new(*x.shape)
        if height % 2 or width % 2:  # a last row or column lies in no square
            self._numbers.add(zeros := Symbol("constant", (), x.shape, 0.0))
            self._store(zeros, out, x.shape).images = x.images
        into, lines = self._gather(x.inputs, x.inputs[0].shape)
        into.heights[slot := into.slot(out)], into.leads = height * width, True
        for corner, line in enumerate(lines):
            into.line("store", slot, line, height, width, corner)
        self._close()
        self._places[x] = out

    def _add(self, kind: Kind, source: Symbol, out: Place) -> None:
        place = self._plain(source) if kind != Kind.TRANSPOSE else self._place(source)
        self.passes.append(Pass(kind, source.shape, [place, out]))

    def _close(self) -> None:
        if self._open:
            self.passes.append(self._open)
        self._open = None

    def _pass_for(self, shape: tuple[int, ...], product: bool = False) -> Pass:
        if self._open and (self._open.shape != shape or (product and self._open.depth)):
            self._close()
        self._open = self._open or Pass(Kind.COMPUTE, shape, [NOWHERE, NOWHERE])
        return self._open

    def _compute(self, x: Symbol) -> None:
        if x.op == "product" and (len(x.inputs[1]) > 1 or x.inputs[1].transposed):
            self._multiply(x)
        elif x.op == "neighbour":
            rows = self._plain(x.inputs[0])
            into, [at] = self._gather(x.inputs[1:], x.shape)
            last = max(x.inputs[0].shape[1] - 2, 0)
            into.values[x] = into.line(x.op, into.slot(rows), last, at, x.detail)
        elif x.op == "corner":
            whole = self._place(x.inputs[0])
            into = self._pass_for(x.shape)
            slot = into.places.index(whole) if whole in into.places else into.slot(whole)
            into.heights[slot] = x.detail[0] * x.detail[1]
            into.values[x] = into.line("matrix", slot, *x.detail)
        else:  # a product of a column and a row is elementwise too
            into, lines = self._gather(x.inputs, x.shape)
            into.values[x] = into.line("multiply" if x.op == "product" else x.op, *lines)
            if x.op == "product" and x.inputs[0].op == "T" and _is_sparse(x.inputs[0]):
                into.lit = into.values[x], self._lit(x.inputs[0].T)
                into.slot(into.lit[1])
        assert self._open
        self._homes[x], self._open.images = self._open, self._open.images or x.images

    def _multiply(self, x: Symbol) -> None:
        a, b = x.inputs
        right = self._place(b)
        if sparse := _is_sparse(a) and (b.shape[1] > LANES or len(a) < 5):
            left = self._lit(a)
        elif a.op == "T":
            left = self._plain(a.T)
            left = left._replace(row=4, step=left.row)
        else:
            left = self._plain(a)._replace(step=4)
        into = self._pass_for(x.shape, product=True)
        into.places[:2], into.depth = (left, right), len(b)
        into.factors = sparse, b.op == "matrix" and b.detail.cells.itemsize == 1
        into.whole |= {left.room, right.room}
        into.values[x] = into.line("product")

    def _store(self, value: Symbol, place: Place, shape: tuple[int, ...]) -> Pass:
        into, [line] = self._gather((value,), shape)
        if place.room in into.whole:
            self._close()
            into, [line] = self._gather((value,), shape)
        into.line("store", into.slot(place), line)
        into.assigned.add(place.room)
        return into

    def _gather(self, inputs: tuple[Symbol, ...], shape: tuple[int, ...]) -> tuple[Pass, list[int]]:
        """The open pass, and the lines at which it has these values."""
        for x in inputs:
            if x.op == "product" and x not in self._homes:
                self._compute(x)
        elsewhere = [x for x in inputs if x not in self._numbers and x.op != "matrix"]
        places = {x: self._place(x) for x in elsewhere if x.op not in (*_COMPUTED, "product")}
        into = self._pass_for(shape)
        return into, [self._line(into, x, places.get(x)) for x in inputs]

    def _line(self, into: Pass, x: Symbol, place: Place | None = None) -> int:
        if x in into.values and x.op != "matrix":  # which may have been assigned to since
            return into.values[x]
        if x.op == "constant":
            into.numbers[slot := into.slot(NOWHERE)] = x.detail
            line = into.line("number", slot)
        elif x in self._numbers and x.op in ELEMENTWISE:
            line = into.line(x.op, *(self._line(into, each) for each in x.inputs))
        else:
            place = place or (x.detail.place if x.op == "matrix" else self._place(x))
            form = "matrix" if x.shape[1] > 1 else "column" if len(x) > 1 else "number"
            form = "column" if form == "number" and x.op == "matrix" else form
            line = into.line(form, into.slot(place if len(x) > 1 else place._replace(row=0)))
        into.values[x] = line
        return line

    def _place(self, x: Symbol) -> Place:
        """Where x is complete in memory, for any pass that is added from now on."""
        if x.op == "matrix":
            if self._open and x.detail.place.room in self._open.assigned:
                self._close()
            return x.detail.place
        if x.op == "columns":
            whole = self._plain(x.inputs[0])
            return whole._replace(offset=whole.offset + 4 * x.detail)
        if x.op == "T" and len(x.T) == 1:
            return self._plain(x.T)._replace(row=4)
        if x.op == "T":
            rows, width = round_up(len(x), LANES), min(STRIP, round_up(x.shape[1], LANES))
            size = 4 * rows * round_up(x.shape[1], width)
            self._add(Kind.TRANSPOSE, x.T, out := Place(Room(size), 0, 4 * width, 4 * rows * width))
            return out
        if x.op in ("input", "numbers"):
            reading = self._reading(x)
            if reading.places[1] is NOWHERE:
                reading.places[1] = Place.new(*x.shape)
            return reading.places[1]
        if x in self._numbers:
            return self._copy(x)
        if x not in self._places:
            if x not in self._homes:
                self._compute(x)
            home, self._places[x] = self._homes[x], Place.new(*x.shape)
            home.line("store", home.slot(self._places[x]), home.values[x])
        if self._open is self._homes.get(x):
            self._close()
        return self._places[x]

    def _plain(self, x: Symbol) -> Place:
        place = self._place(x)
        return place if x.shape[1] <= STRIP or place.step == 4 * STRIP else self._copy(x)

    def _copy(self, x: Symbol) -> Place:
        self._store(x, out := Place.new(*x.shape), x.shape)
        self._close()
        return out

    def _reading(self, x: Symbol) -> Pass:
        if x not in self._homes:
            self._homes[x] = Pass(Kind.READ, x.shape, [x.detail[0], NOWHERE, NOWHERE])
            self.passes.append(self._homes[x])
        return self._homes[x]

    def _lit(self, x: Symbol) -> Place:
        """The entries of a sparse input or of its transpose. Each row's count lies before them."""
        entries, counts = Place.new(len(x), x.shape[1] + LANES, 8), round_up(4 * len(x), 64)
        out = Place(Room(counts + entries.room.size), counts, entries.row, counts)
        if x.op == "T":
            self.passes.append(Pass(Kind.TRANSPOSE_LIT, x.T.shape, [self._lit(x.T), out]))
            return out
        reading = self._reading(x)
        if reading.places[2] is NOWHERE:
            reading.places[2] = out
        return reading.places[2]


def _is_sparse(x: Symbol) -> bool:
    x = x.T if x.op == "T" else x
    return x.op == "input" and bool(x.detail[1])


def _reads(x: Symbol, matrix: Symbol) -> bool:
    views = (each for each in x.inputs if each.op in ("T", "columns", "product"))
    return any(each is matrix for each in x.inputs) or any(_reads(v, matrix) for v in views)
