"""One made-up picture of a line of writing, with its text and the box of each symbol."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from digitlab.core.files import Array
from reader.camera import photographed, smooth_noise
from reader.glyphs import Glyphs, pick
from reader.handwriting import Writer, draw, random_text
from reader.paper import random_print

_BLANK_FRACTION = 0.1
_GAPPY_FRACTION = 0.08  # of the lines: some of their places stay empty, as in a form
_SIZES = [(8, 16), (12, 22), (14, 28), (20, 40), (20, 40)]  # ranges of the digits' height in pixels
_THINNEST_PEN = 0.42  # its radius in pixels
# The bare paper on each side of the writing, in digits' heights: a tight crop, a loose one, a cell.
_MARGINS = [(-0.04, 0.05), (0, 0.35), (0, 0.35), (0.2, 0.7), (0.2, 1.3), (0.2, 1.3)]


class MadeUpPicture(NamedTuple):
    picture: Image.Image
    text: str
    boxes: Array  # a row for each character of the text: left, top, right, bottom, in pixels
    size: float  # the digits' usual height in pixels, which a blank picture has too


def made_up_picture(
    random: Generator, glyphs: Glyphs, text: str | None = None, other_lines: float = 0
) -> MadeUpPicture:
    """A picture of `text`, or else of a random text or of none.

    With `other_lines`, there is more writing above or below, of which about that fraction shows.
    """
    writer, size = Writer.random(random), random.uniform(*pick(random, _SIZES))
    pen = max(_THINNEST_PEN, writer.pen * size)
    line = writer.write(random, glyphs, text or random_text(random))
    # Empty places are laid out as if they had writing, so that a picture's size gives nothing away.
    is_written = _written_places(random, len(line.text), text)
    strokes = [size * glyph for glyph in line.glyphs]
    boxes = np.array([[*(each.min(axis=0) - pen), *(each.max(axis=0) + pen)] for each in strokes])

    low, high = pick(random, _MARGINS) if is_written.all() and not other_lines else (0.25, 1)
    margins = size * random.uniform(low, high, 4)  # left, top, right, bottom
    directions = pick(random, [(-1, 1), (-1,), (1,)]) if other_lines else ()
    for direction in directions:
        margins[2 + direction] += size * other_lines
    corner = boxes[:, :2].min(axis=0) - margins[:2]
    boxes -= np.tile(corner, 2)
    width, height = np.ceil(boxes[:, 2:].max(axis=0) + margins[2:]).astype(int).clip(3).tolist()

    ink = np.zeros((height, width), np.float32)
    # A broad nib is two pens side by side, so its strokes are wider in one direction.
    nib = pen * random.normal(0, 0.6, 2) if random.random() < 0.2 else np.zeros(2)
    for symbol, stroke in compress(zip(line.text, strokes, strict=True), is_written):
        pressure = random.uniform(1, 1.6) if symbol == "." else random.uniform(0.85, 1.15)
        draw(
            ink,
            np.vstack([stroke - nib, stroke + nib]) - corner,
            pen * pressure,
            random.uniform(0.8, 1),
        )
    for direction in directions if is_written.any() else ():
        neighbour = np.vstack(writer.write(random, glyphs, line.text + random_text(random)).glyphs)
        offset = [random.uniform(-0.6, 0.3), direction * random.uniform(1.15, 1.8)]
        draw(ink, size * (neighbour + offset) - corner, pen, 1)

    printed = random_print(random, (height, width), boxes, size, pen, any(is_written))
    picture = photographed(random, np.maximum(_unevenly(random, ink, size), printed), size)
    return MadeUpPicture(picture, "".join(compress(line.text, is_written)), boxes[is_written], size)


def _written_places(random: Generator, places: int, text: str | None) -> Array:
    """A mask of the places in a line that get their symbol, while the others stay empty.

    A given `text` is written whole, and an empty one leaves the picture blank. If it is None, the
    line is now and then left blank or with gaps.
    """
    if text is not None:
        return np.full(places, bool(text))
    kind = random.random()
    if kind < _BLANK_FRACTION:
        return np.zeros(places, bool)
    return random.random(places) < (0.6 if kind < _BLANK_FRACTION + _GAPPY_FRACTION else 1)


def _unevenly(random: Generator, ink: Array, size: float) -> Array:
    """The ink as a real pen leaves it: paler where it is pressed less, or rough like a pencil's."""
    for chance, grain in (0.6, size * random.uniform(0.2, 1)), (0.25, random.uniform(1, 2.5)):
        if random.random() < chance:
            fading = random.uniform(0.05, 0.4) * (1 + smooth_noise(random, ink.shape, grain))
            ink = ink * (1 - fading)
    if random.random() < 0.08:  # the pen has skipped
        gaps = smooth_noise(random, ink.shape, max(1, size * random.uniform(0.08, 0.2)))
        ink = ink * (gaps < random.uniform(0.45, 0.8))
    return np.asarray(ink / max(ink.max(), 0.1))
