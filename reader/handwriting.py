"""Setting glyphs in a line, as one writer would, and drawing them with a pen."""

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from numpy.random import Generator

from digitlab.core.files import Array
from digitlab.ocr.recognizer import DIGITS, MARKS, NOT_A_DIGIT
from reader.glyphs import Glyphs, mark, pick, slash

_BANDS = 12  # the gap between two glyphs is measured in this many level bands
_CLOSEST_CENTRES = 0.27  # of the digits' height


class WrittenLine(NamedTuple):
    """Lengths are in units of the digits' usual height."""

    text: str
    glyphs: list[Array]  # one for each character of the text, in its place


@dataclass(frozen=True)
class Writer:
    """The habits of one hand. Lengths are in units of the digits' usual height."""

    pen: float  # half of a stroke's width
    slant: float
    width: float  # what the glyphs' own widths are multiplied by
    gap: float  # between neighbours; below 0 they overlap
    unevenness: float  # of the glyphs' sizes and levels
    slope: float  # of the line

    @classmethod
    def random(cls, random: Generator) -> "Writer":
        pens = [(0.008, 0.025), (0.02, 0.045), (0.02, 0.045), (0.035, 0.07), (0.06, 0.13)]
        gaps = [(-0.1, 0.05), (0, 0.2), (0.05, 0.3), (0.1, 0.5), (0.4, 1.1)]
        widths = [(0.55, 0.9), (0.8, 1.2), (0.8, 1.2), (0.9, 1.3), (1.1, 1.6)]
        return cls(
            pen=random.uniform(*pick(random, pens)),
            slant=random.normal(0.06, 0.17),
            width=random.uniform(*pick(random, widths)),
            gap=random.uniform(*pick(random, gaps)),
            unevenness=random.uniform(0.02, 0.15),
            slope=random.normal(0, 0.04),
        )

    def write(self, random: Generator, glyphs: Glyphs, text: str) -> WrittenLine:
        """Set a glyph for each symbol of the text. A / is written as a slash, and labelled ?."""
        placed: list[Array] = []
        for symbol in text:
            glyph = self._sized(random, glyphs, symbol)
            if placed:
                gap = self.gap + random.normal(0, 0.04 + 0.2 * abs(self.gap))
                glyph = _after(placed[-2:], glyph, gap + 2 * self.pen, symbol in MARKS)
            placed.append(glyph)
        leaning = [self._leaning(glyph) for glyph in placed]
        return WrittenLine(text.replace("/", NOT_A_DIGIT), leaning)

    def _sized(self, random: Generator, glyphs: Glyphs, symbol: str) -> Array:
        """A glyph of the symbol, at the size and the level at which this hand might write it."""
        if symbol in MARKS:
            return mark(random, symbol)
        if symbol == "/":
            return slash(random)
        size = np.clip(random.normal(1, self.unevenness), 0.65, 1.35)
        if symbol == NOT_A_DIGIT:
            glyph, size = glyphs.non_digit(random), size * random.uniform(0.75, 1.25)
        else:
            glyph = glyphs.digit(random, symbol)
        # Many people write their zeros small. With a fat pen that would leave no hole.
        if symbol == "0" and self.pen < 0.06 and random.random() < 0.35:
            size *= random.uniform(0.6, 0.9)
        if symbol == "1" and random.random() < 0.15:  # ones vary the most in height
            size *= random.uniform(0.7, 1.6)
        top = (1 - size) * random.uniform(0.3, 1) + random.normal(0, 0.6 * self.unevenness)
        return np.asarray(glyph * [size * self.width, size] + [0, top])

    def _leaning(self, glyph: Array) -> Array:
        """The glyph sheared by the hand's slant and by the slope of its lines."""
        x, y = glyph.T
        return np.column_stack([x - self.slant * (y - 0.5), y + self.slope * x])


def random_text(random: Generator) -> str:
    """A random text to write: mostly a whole number, sometimes with marks or with non-digits."""
    length = pick(random, [1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7])
    symbols = [pick(random, DIGITS) for _ in range(length)]
    if length > 2 and random.random() < 0.15:  # as in a round sum
        symbols[-2:] = 2 * pick(random, "0001")
    if random.random() < 0.17:
        symbols[random.integers(length)] = NOT_A_DIGIT
        if random.random() < 0.15:
            symbols = [NOT_A_DIGIT] * min(length, 4)
    if length > 1 and random.random() < 0.25:
        symbols.insert(random.integers(1, length), pick(random, "....,,-/"))
    if random.random() < 0.08:
        symbols.append(pick(random, "...,-"))
    if random.random() < 0.06:
        symbols.insert(0, pick(random, "----."))
    return "".join(symbols)


def _after(before: list[Array], glyph: Array, gap: float, is_mark: bool) -> Array:
    """Place a glyph to the right of the glyphs `before`, so that their outlines are `gap` apart.

    Marks, such as a decimal point, always keep some distance from their neighbours.
    """
    last = before[-1][:, 0]
    gap = max(gap, 0.14) if is_mark or np.ptp(before[-1][:, 1]) < 0.45 else gap
    right_edge = _edge(np.vstack(before))
    left_edge = -_edge(glyph * [-1, 1])
    by_outline = np.max(right_edge - left_edge) + gap
    by_box = last.max() - glyph[:, 0].min() + gap - 0.2  # a glyph may reach a little under another
    centres_apart = (glyph[:, 0].min() + glyph[:, 0].max() - last.min() - last.max()) / 2
    shift = max(by_outline, by_box, _CLOSEST_CENTRES - centres_apart)
    return np.asarray(glyph + np.array([shift, 0]))


def _edge(points: Array) -> Array:
    """The right-hand outline of some points: their largest x in each horizontal band.

    An empty band has minus infinity.
    """
    bands = np.clip((points[:, 1] + 0.1) / 1.2 * _BANDS, 0, _BANDS - 1).astype(int)
    edge = np.full(_BANDS, -np.inf)
    np.maximum.at(edge, bands, points[:, 0])
    return edge


@numba.njit  # type: ignore[untyped-decorator]
def draw(ink: Array, points: Array, radius: float, darkness: float) -> None:
    """Put a soft-edged dot on `ink` at each point. Lengths are in pixels, and ink is 0..1."""
    height, width = ink.shape
    reach = max(radius, 0.5) + 0.5
    darkness *= min(1, 2 * radius)  # a stroke that is thinner than a pixel looks paler
    for index in range(len(points)):
        x, y = points[index, 0] - 0.5, points[index, 1] - 0.5
        for row in range(max(0, int(y - reach)), min(height, int(y + reach) + 1)):
            for column in range(max(0, int(x - reach)), min(width, int(x + reach) + 1)):
                distance = np.sqrt((column - x) * (column - x) + (row - y) * (row - y))
                ink[row, column] = max(ink[row, column], darkness * min(1, reach - distance))
