"""What lies around the writing in a made-up picture: ruling, boxes, patterns and dirt.

The reader must learn to pass over all of it. Lengths are in pixels.
"""

import numpy as np
from numpy.random import Generator

from digitlab.core.files import Array
from reader.glyphs import pick
from reader.handwriting import draw

Point = tuple[float, float]


def random_print(
    random: Generator,
    shape: tuple[int, int],
    boxes: Array,
    size: float,
    pen: float,
    has_writing: bool,
) -> Array:
    """Draw random ruling, boxes, patterns and dirt, without the writing.

    The result is 1 where it is as dark as the pen. `boxes` are the symbols' places, `size` is their
    height and `pen` the radius of their strokes.
    """
    paper = Paper(random, shape, boxes, size)
    chances = {paper.cell_borders: 0.28, paper.ruling: 0.14, paper.grid: 0.07}
    chances |= {paper.form_boxes: 0.18, paper.table: 0.05}
    if has_writing:  # on their own, these would be a minus sign, a 0 and a 1
        chances |= {paper.underline: 0.04, paper.ring: 0.02, paper.wall: 0.05}
    chosen = np.searchsorted(np.cumsum(list(chances.values())), random.random())
    if chosen < len(chances):
        list(chances)[chosen]()
    if random.random() < 0.14:
        paper.security_pattern()
    if random.random() < 0.07:
        paper.texture()
    if random.random() < 0.15:
        paper.specks(pen)
    return paper.ink


class Paper:
    """One picture's paper. Each public method adds one kind of print to `ink`."""

    def __init__(
        self, random: Generator, shape: tuple[int, int], boxes: Array, size: float
    ) -> None:
        self.random, self.boxes, self.size = random, boxes, size
        self.ink = np.zeros(shape, np.float32)
        self.height, self.width = shape
        self.left, self.top = boxes[:, :2].min(axis=0)  # of the writing
        self.right, self.bottom = boxes[:, 2:].max(axis=0)
        self.tilt = random.normal(0, 0.025)
        self.radius = max(0.3, size * random.uniform(0.008, 0.045))

    def ruling(self) -> None:
        """The lines of a notebook, or a line to write on. The writing may run over them."""
        random = self.random
        darkness, spacing = random.uniform(0.1, 1.1), self._length(1.15, 2.5)
        first = self.bottom + self.size * random.normal(0.05, pick(random, [0.15, 0.15, 0.5]))
        dash = pick(random, [0, 0, 0, self._length(0.08, 0.3)])
        for line in range(-2, 3) if random.random() < 0.6 else [0]:
            self._level_line(first + line * spacing, darkness, dash)

    def grid(self) -> None:
        """Squared paper, whose lines are paler than the pen."""
        darkness, spacing = self.random.uniform(0.08, 0.6), self._length(0.4, 1.6)
        for y in np.arange(-self.random.uniform(0, spacing), self.height + spacing, spacing):
            self._level_line(y, darkness)
        for x in np.arange(-self.random.uniform(0, spacing), self.width + spacing, spacing):
            self._upright_line(x, darkness)

    def cell_borders(self) -> None:
        """What remains of a table's lines around a cell that was cut out of it."""
        darkness = self.random.uniform(0.4, 1.6)
        sides = [
            (True, 0, self.left - 0.1 * self.size),
            (True, self.width, self.right + 0.1 * self.size),
            (False, 0, self.top),
            (False, self.height, self.bottom),
        ]
        for upright, edge, writing in sides:
            line = self._upright_line if upright else self._level_line
            inwards = -1 if edge else 1
            room = (writing - edge) * inwards
            if self.random.random() < 0.6 and room > 0.07 * self.size:
                inset = min(0.8 * room, self.size * abs(self.random.normal(0, 0.2)))
                line(edge + inwards * inset, darkness * self.random.uniform(0.6, 1))

    def form_boxes(self) -> None:
        """A box around each place, if the symbols stand far enough apart, or else around all."""
        random, darkness = self.random, self.random.uniform(0.3, 1.3)
        gaps = self.boxes[1:, 0] - self.boxes[:-1, 2]
        margin = self._length(0.2, 0.6)
        if (gaps > 0.2 * self.size).all():
            margin = min([*gaps / 2, margin])
            walls = [self.left - margin, *(self.boxes[:-1, 2] + gaps / 2), self.right + margin]
        elif random.random() < 0.25:
            walls = [self.left - margin, self.right + margin]
        else:
            return
        top, bottom = self.top - self._length(0.1, 0.6), self.bottom + self._length(0.1, 0.6)
        apart = pick(random, [0, 0.4 * margin])
        for left, right in zip(np.add(walls[:-1], apart), np.add(walls[1:], -apart), strict=True):
            corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
            for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
                self._segment(start, end, darkness)

    def table(self) -> None:
        """The darker table beyond some edges of the sheet."""
        y, x = np.ogrid[: self.height, : self.width]
        x, y = x + 2 * self.tilt * (y - self.height / 2), y - self.tilt * (x - self.width / 2)
        darkness = self.random.uniform(0.3, 2)
        for beyond in self.left - x, x - self.right, self.top - y, y - self.bottom:
            is_table = (beyond - self._length(0.25, 1.5)).clip(0, 1)
            self.ink = np.maximum(self.ink, darkness * is_table)

    def wall(self) -> None:
        """An upright piece of a margin or a box, which overshoots the writing above and below."""
        aside = self._length(0.15, 0.6)
        x = pick(self.random, [self.left - aside, self.right + aside])
        top, bottom = self.top - self._length(0.15, 0.7), self.bottom + self._length(0.15, 0.7)
        self._segment((x, top), (x, bottom), self.random.uniform(0.3, 1.2))

    def ring(self) -> None:
        """A circle that was drawn around the writing."""
        t = np.linspace(-1, 1, 400)
        half_circle = np.column_stack([1 - t * t, 2 * t]) / (1 + t * t)[:, None]
        centre = np.array([self.left + self.right, self.top + self.bottom]) / 2
        extent = np.array([self.right - self.left, self.bottom - self.top])
        radii = 0.7 * extent + self._length(0.15, 0.4)
        points = centre + np.vstack([half_circle, -half_circle]) * radii
        draw(self.ink, points, self.radius, self.random.uniform(0.6, 1))

    def underline(self) -> None:
        start = self.left - self._length(0.1, 0.6), self.bottom + self._length(0.08, 0.35)
        end = self.right + self._length(0.1, 0.6), self.bottom + self._length(0.08, 0.35)
        self._segment(start, end, 1)

    def security_pattern(self) -> None:
        """Families of fine curves, as on a cheque."""
        random = self.random
        darkness, longest = random.uniform(0.06, 0.36), max(self.ink.shape)
        along = np.arange(-0.2 * longest, 1.2 * longest, 0.8)
        for _ in range(random.integers(1, 4)):
            bend, lean = random.normal(0, 1.5 / longest), random.normal(0, 0.6)
            curve = (along - longest / 2) * (lean + bend * (along - longest / 2))
            offsets = np.arange(-longest / 2, 1.5 * longest, max(self._length(0.15, 0.8), 3))
            axes = np.broadcast_arrays(along, curve + offsets[:, None])
            points = np.stack(axes[:: pick(random, [1, -1])], axis=-1).reshape(-1, 2)
            draw(self.ink, points, 0.5, darkness * random.uniform(0.6, 1))

    def texture(self) -> None:
        """A small tile, repeated."""
        side = max(2, int(self._length(0.08, 0.4)))
        tile = self.random.uniform(0, self.random.uniform(0.08, 0.36), (side, side))
        tiled = np.tile(tile, (1 + self.height // side, 1 + self.width // side))
        self.ink += tiled[: self.height, : self.width]

    def specks(self, pen: float) -> None:
        """Dirt, which is finer or paler than a decimal point of a pen with this radius."""
        for _ in range(self.random.integers(1, 10)):
            place = self.random.uniform(0, [self.width, self.height], (1, 2))
            darkness = self.random.uniform(0.2, 1)
            draw(self.ink, place, pen * (1.15 - 0.7 * darkness), darkness)

    def _length(self, least: float, most: float) -> float:
        """A random length between these fractions of the digits' height."""
        return self.size * self.random.uniform(least, most)

    def _level_line(self, y: float, darkness: float, dash: float = 0) -> None:
        rise = self.tilt * min(self.width, 6 * self.size) / 2
        self._segment((0, y - rise), (self.width, y + rise), darkness, dash)

    def _upright_line(self, x: float, darkness: float) -> None:
        lean = self.tilt * self.height / 2
        self._segment((x + lean, 0), (x - lean, self.height), darkness)

    def _segment(self, start: Point, end: Point, darkness: float, dash: float = 0) -> None:
        length = abs(end[0] - start[0]) + abs(end[1] - start[1])
        travelled = np.arange(0, length, 0.6)
        if dash:
            travelled = travelled[travelled % (2 * dash + 2) < dash]
        points = start + travelled[:, None] / length * np.subtract(end, start)
        draw(self.ink, points, self.radius, darkness)
