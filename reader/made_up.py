"""One made-up picture of a line of writing, with its text and the box of each symbol."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from digitlab.core.files import Array
from reader.glyphs import Glyphs, pick
from reader.handwriting import Writer, draw, random_text
from reader.paper import Print, photographed, smooth_noise

_BLANK_FRACTION = 0.1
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
    """A picture of `text`, or of a random one.

    With `other_lines`, there are more lines above and below, of which about so much is shown.
    """
    if text is None:
        text = "" if random.random() < _BLANK_FRACTION else random_text(random)
    writer, size = Writer.random(random), random.uniform(*pick(random, [(8, 16), (12, 22), (14, 28), (20, 40), (20, 40)]))
    pen = max(0.42, writer.pen * size)
    # A blank picture is laid out as if it had writing, so that its size tells nothing.
    line = writer.write(random, glyphs, text or "00")
    text, strokes = text and line.text, [size * glyph for glyph in line.glyphs]
    boxes = np.array([[*(each.min(axis=0) - pen), *(each.max(axis=0) + pen)] for each in strokes])

    margins = size * random.uniform(*(pick(random, _MARGINS) if text else (0.2, 1)), 4)
    if other_lines:
        margins = size * random.uniform(0.3, 1, 4)
        margins[1::2] += size * other_lines
    corner = boxes[:, :2].min(axis=0) - margins[:2]
    boxes -= np.tile(corner, 2)
    width, height = np.ceil(boxes[:, 2:].max(axis=0) + margins[2:]).astype(int).clip(3).tolist()

    ink = np.zeros((height, width), np.float32)
    for symbol, stroke in zip(text, strokes, strict=False):
        radius = pen * random.uniform(*((1, 1.6) if symbol == "." else (0.85, 1.15)))
        draw(ink, stroke - corner, radius, random.uniform(0.8, 1))
    for direction in (-1, 1) if other_lines and text else ():
        neighbour = np.vstack(writer.write(random, glyphs, random_text(random) * 2).glyphs)
        offset = [random.uniform(-1, 0.5), direction * random.uniform(1.15, 1.8)]
        draw(ink, size * (neighbour + offset) - corner, pen, 1)

    ink = np.maximum(_unevenly(random, ink, size), _print_around(random, ink, boxes, size, pen))
    return MadeUpPicture(photographed(random, ink, size), text, boxes[: len(text)], size)


def _unevenly(random: Generator, ink: Array, size: float) -> Array:
    """The ink as a real pen leaves it: paler where it is pressed less, or rough like a pencil's."""
    for chance, grain in (0.6, size * random.uniform(0.2, 0.8)), (0.25, random.uniform(1, 2.5)):
        if random.random() < chance:
            fading = random.uniform(0.05, 0.35) * (1 + smooth_noise(random, ink.shape, grain))
            ink = ink * (1 - fading)
    return np.asarray(ink / max(ink.max(), 0.1))


def _print_around(random: Generator, ink: Array, boxes: Array, size: float, pen: float) -> Array:
    """Random ruling, borders, patterns and dirt for the paper that these boxes are written on."""
    height, width = ink.shape
    paper = Print(random, (height, width), size)
    left, top, right, bottom = whole = np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]
    gaps = boxes[1:, 0] - boxes[:-1, 2]
    kind = random.random()
    if kind < 0.3:
        paper.cell_borders(np.array([left, top, width - right, height - bottom]))
    elif kind < 0.45:
        paper.ruling(bottom)
    elif kind < 0.53:
        paper.grid()
    elif kind < 0.68 and (gaps > 0.25 * size).all():
        room = min([*gaps / 2, size * random.uniform(0.2, 0.6)])
        walls = np.r_[left - room, boxes[:-1, 2] + gaps / 2, right + room]
        apart = pick(random, [0, 0, 0.3 * room])
        paper.boxes(np.column_stack([walls[:-1] + apart, walls[1:] - apart]), top, bottom)
    elif 0.68 < kind < 0.72 and ink.any():
        paper.underline(left, right, bottom)
    elif 0.72 < kind < 0.74 and ink.any() and len(boxes) < 3:
        paper.ring(whole)
    elif 0.74 < kind < 0.8 and ink.any():
        aside = size * random.uniform(0.15, 0.6)
        paper.wall(pick(random, [left - aside, right + aside]), top, bottom)
    if random.random() < 0.14:
        paper.security_pattern()
    if random.random() < 0.07:
        paper.texture()
    if random.random() < 0.15:
        paper.specks(pen)
    return paper.ink
