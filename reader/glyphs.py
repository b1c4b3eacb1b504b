"""Single handwritten symbols, from MNIST and from the pen paths in forms.txt.

A glyph is an (n, 2) array of the points x, y that the pen passes through, so it can be drawn with
a pen of any width. It is 1 high, y runs downwards, and its box starts at 0, 0.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from digitlab.core.files import Array

T = TypeVar("T")
Stroke = list[Array]  # smooth curves, each of which starts at the corner where the last one ended
_POINT_SPACING = 0.014  # of a glyph's height
_MNIST_FRACTION = 0.5  # of the digits; the others are drawn from forms.txt
_ENLARGED = 84  # pixels: the side at which an MNIST image is thinned


def pick(random: Generator, choices: Sequence[T]) -> T:
    """One of the choices, each as likely as the others."""
    return choices[int(random.integers(len(choices)))]


class Glyphs:
    """Random glyphs of any symbol. `images` and `labels` are the MNIST digits that it may use."""

    def __init__(self, images: Array, labels: Array) -> None:
        self._images = images
        self._rows = {str(digit): np.flatnonzero(labels == digit) for digit in range(10)}
        self._centre_lines: dict[int, Array] = {}

    def digit(self, random: Generator, digit: str) -> Array:
        """A glyph of this digit, from MNIST or from a pen path."""
        if random.random() < _MNIST_FRACTION:
            return _warped(random, self._from_mnist(random, digit), strength=0.5)
        return _warped(random, _drawn(random, pick(random, _forms()[digit])), strength=1)

    def non_digit(self, random: Generator) -> Array:
        """A letter, a sign, a scribble, a blot, a filled shape or a fraction."""
        kind = random.random()
        if kind < 0.52:
            return _warped(random, _drawn(random, pick(random, _forms()["?"])), strength=1)
        if kind < 0.58:  # a digit on its side has the strokes of real handwriting
            return _normalised(self._from_mnist(random, pick(random, "2345"))[:, ::-1])
        if kind < 0.65:
            scribble = _curve(random.random((random.integers(9, 20), 2)))
            return _normalised(_resampled(scribble))
        if kind < 0.72:
            return _warped(random, _disc(), strength=1)
        if kind < 0.82:
            return _filled_shape(random)
        return self._fraction(random) * random.uniform(1, 1.4)

    def _from_mnist(self, random: Generator, digit: str) -> Array:
        """The centre line of a random MNIST image of this digit."""
        row = int(random.choice(self._rows[digit]))
        if row not in self._centre_lines:
            self._centre_lines[row] = _centre_line(self._images[row])
        return self._centre_lines[row]

    def _fraction(self, random: Generator) -> Array:
        """A fraction such as 1/2: two small digits with a slash or a bar between them."""
        above = self.digit(random, pick(random, "1111113"))
        below = self.digit(random, pick(random, "2222234"))
        above, below = (each * random.uniform(0.35, 0.65) for each in (above, below))
        above_width, below_height = above[:, 0].max(), below[:, 1].max()
        if random.random() < 0.2:  # one over the other, with a level bar
            above, below = (each * 0.7 - [0.35 * each[:, 0].max(), 0] for each in (above, below))
            bar = np.array([[-0.3, 0.5], [0.3, 0.5 + random.normal(0, 0.05)]])
            return _normalised(np.vstack([above, _resampled(bar), below + np.array([0, 0.6])]))
        lean = random.uniform(0.08, 0.45)
        slash = np.array([[lean, random.uniform(0, 0.3)], [-lean, random.uniform(0.75, 1.05)]])
        above = above - [above_width + random.uniform(0, 0.15), random.uniform(0, 0.1)]
        below_left, below_bottom = random.uniform(0, 0.15), random.uniform(0.95, 1.15)
        below = below + np.array([below_left, below_bottom - below_height])
        return _normalised(np.vstack([above, _resampled(slash), below]))


def mark(random: Generator, symbol: str) -> Array:
    """A point, a comma or a minus sign, at its size and level beside digits that are 1 high."""
    if symbol == "-":
        level, length = random.uniform(0.35, 0.7), random.uniform(0.25, 0.7)
        return _resampled(np.array([[0, level], [length, level + random.normal(0, 0.04)]]))
    top = random.uniform(0.78, 1)
    if symbol == ".":
        return _resampled(np.array([0.03, top]) + random.uniform(-0.035, 0.035, (3, 2)))
    length, lean = random.uniform(0.2, 0.42), random.uniform(0, 0.18)
    path = [[lean, top], [0.8 * lean, top + length / 2], [0, top + length]]
    return _resampled(_curve(np.array(path)))


def slash(random: Generator) -> Array:
    """A slash, as in a date. It is taller than the digits beside it, and leans more than a 1."""
    height = random.uniform(1.3, 1.7)
    path = np.array([[height * random.uniform(0.3, 0.6), 0], [0, height]])
    return _resampled(path) - np.array([0, (height - 1) / 2])


def _centre_line(image: Array) -> Array:
    """The middle of an MNIST digit's strokes. A loop that has filled with ink stays filled."""
    enlarged = Image.fromarray(image).resize((_ENLARGED, _ENLARGED), Image.Resampling.BICUBIC)
    depth = ndimage.distance_transform_edt(np.asarray(enlarged) > 0.4 * image.max())
    smooth = ndimage.uniform_filter(depth, 3)
    ridge = (depth > 0) & (smooth >= ndimage.maximum_filter(smooth, 3) - 0.45)
    filled = depth > 1.3 * np.median(depth[ridge]) + 0.5
    return _normalised(np.argwhere(ridge | filled)[:, ::-1]).astype(np.float32)


@cache
def _forms() -> dict[str, list[list[Stroke]]]:
    """Each symbol's forms. A form is a list of strokes."""
    forms = defaultdict(list)
    for line in Path(__file__).with_name("forms.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            symbol, path = line.split(maxsplit=1)
            strokes = [list(map(_points, stroke.split(";"))) for stroke in path.split("|")]
            forms[symbol].append(strokes)
    return forms


def _points(text: str) -> Array:
    """The points of a text such as "0,0 50,100", in units of the symbol's height."""
    return np.array([point.split(",") for point in text.split()], float) / 100


def _drawn(random: Generator, form: list[Stroke]) -> Array:
    """The form as an unsteady hand draws it: each point and each stroke is a little off."""
    unsteadiness, paths = random.uniform(0.01, 0.045), []
    for stroke in form:
        path = np.empty((0, 2))
        for points in stroke:
            moved = points + random.normal(0, unsteadiness, points.shape)
            path = np.vstack([path, _curve(np.vstack([path[-1:], moved]))])
        path = _with_careless_end(random, _with_careless_end(random, path[::-1])[::-1])
        paths.append(path + random.normal(0, unsteadiness, 2))
    return _normalised(np.vstack(list(map(_resampled, paths))))


def _with_careless_end(random: Generator, path: Array) -> Array:
    """Now and then the pen runs on past the end of a stroke, stops short, or leaves a hook."""
    kind = random.random()
    if kind < 0.12:
        direction = path[-1] - path[-3]
        direction /= abs(direction).sum()
        return np.vstack([path, path[-1] + direction * random.uniform(0.05, 0.3)])
    if kind < 0.2:
        return path[: -random.integers(1, 3)]
    return np.vstack([path, path[-1] + random.normal(0, 0.06, 2)]) if kind < 0.32 else path


def _curve(points: Array) -> Array:
    """A Catmull-Rom spline through the points."""
    extended = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
    a, b, c, d = (extended[start : start + len(points) - 1, None] for start in range(4))
    t = np.arange(6)[:, None] / 6
    curve = b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
    return np.vstack([curve.reshape(-1, 2), points[-1]])


def _resampled(path: Array) -> Array:
    """Evenly spaced points along a path of straight segments."""
    steps = np.diff(path, axis=0, prepend=path[:1])
    travelled = np.cumsum(np.sqrt((steps * steps).sum(axis=1)))
    wanted = np.arange(0, travelled[-1] + _POINT_SPACING, _POINT_SPACING)
    return np.column_stack([np.interp(wanted, travelled, along) for along in path.T])


def _disc() -> Array:
    """A round blot, which differs from a 0 only by having no hole."""
    points = np.indices((41, 41)).reshape(2, -1).T / 40 - 0.5
    return _normalised(points[(points * points).sum(axis=1) < 0.25])


def _filled_shape(random: Generator) -> Array:
    """A silhouette: a few overlapping ellipses and rectangles, often symmetric."""
    x, y = np.indices((26, 26)).reshape(2, -1) / 25 - 0.5
    across = abs(x) if random.random() < 0.6 else x
    inside = np.zeros(len(x), bool)
    for _ in range(random.integers(1, 5)):
        (middle_x, middle_y), (wide, high) = random.normal(0, 0.16, 2), random.uniform(0.15, 0.5, 2)
        u, v = (across - middle_x) / (0.8 * wide), (y - middle_y) / high
        inside |= (u * u + v * v if random.random() < 0.5 else np.maximum(abs(u), abs(v))) < 1
    inside |= (abs(x) < 0.15) & (abs(y) < 0.2)
    points = np.column_stack([x, y])[inside]
    return _normalised(points + random.normal(0, 0.005, points.shape))


def _warped(random: Generator, glyph: Array, strength: float) -> Array:
    """The glyph bent, stretched and turned a little, by a random quadratic function of x and y."""
    x, y = glyph[:, 0] - glyph[:, 0].max() / 2, glyph[:, 1] - 0.5
    spreads = [0.1, 0.08, 0.13, 0.3, 0.1, 0.12, 0.17, 0.15, 0.15]
    a, b, c, d, e, f, g, h, i = (strength * random.normal(0, spreads)).tolist()
    bent_x = x * (1 + a + d * y + e * x) + y * (b + c * y)
    bent_y = y * (1 + g * y + h * x) + x * (f + i * x)
    return _normalised(np.column_stack([bent_x, bent_y]))


def _normalised(points: Array) -> Array:
    """The points moved to start at 0, 0, and scaled to a height of 1 or else a width of 2."""
    points = points - points.min(axis=0)
    return np.asarray(points / max(points[:, 1].max(), 0.5 * points[:, 0].max()))
