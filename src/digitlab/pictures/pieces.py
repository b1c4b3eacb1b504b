"""Pieces of ink, which are the connected components of a picture, and their measures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads ndimage only when a picture must be searched

from digitlab.core.files import Array

_NEIGHBOURS = np.ones((3, 3), bool)

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(eq=False)
class Piece:
    """Some pixels of a picture, each with its row, column and amount of ink.

    `bottom` and `right` lie just past the last pixels, and x, y is the centre of their box.
    """

    rows: Array
    columns: Array
    ink: Array

    def __post_init__(self) -> None:
        self.top, self.bottom = int(self.rows.min()), int(self.rows.max()) + 1
        self.left, self.right = int(self.columns.min()), int(self.columns.max()) + 1
        self.height, self.width = self.bottom - self.top, self.right - self.left
        self.window = slice(self.top, self.bottom), slice(self.left, self.right)
        self.size = max(self.height, self.width)
        self.y, self.x = (self.top + self.bottom) / 2, (self.left + self.right) / 2

    def __len__(self) -> int:
        return len(self.ink)

    def part(self, chosen: Array) -> "Piece":
        """The pixels that a mask or an index chooses."""
        return Piece(self.rows[chosen], self.columns[chosen], self.ink[chosen])

    def image(self) -> Array:
        """The ink as an image of the piece's box."""
        image = np.zeros((self.height, self.width), np.float32)
        image[self.rows - self.top, self.columns - self.left] = self.ink
        return image

    @cached_property
    def stroke(self) -> float:
        """Roughly how wide the piece's strokes are, from its area and the length of its outline."""
        image = self.image() > 0
        starts = np.sum(image[1:] > image[:-1]) + np.sum(image[:, 1:] > image[:, :-1])
        return float(1.3 * len(self) / (starts + image[0].sum() + image[:, 0].sum()))

    @property
    def length(self) -> float:
        """Roughly how long its strokes are."""
        return len(self) / self.stroke

    @property
    def darkness(self) -> float:
        """The 95th percentile of the ink of the piece's pixels."""
        rank = len(self) * 19 // 20
        return float(np.partition(self.ink, rank)[rank])

    @property
    def box(self) -> Box:
        return self.left, self.top, self.right, self.bottom

    def overlaps(self, other: "Piece") -> bool:
        """Whether the two boxes overlap."""
        return max(self.box_gaps(other)) < 0

    def encloses(self, other: "Piece") -> bool:
        """Whether the other piece, which lies within this one's box, is in a hole of it."""
        inside = scipy.ndimage.binary_fill_holes(self.image())
        return bool(inside[other.rows[0] - self.top, other.columns[0] - self.left])

    def touches_edge(self, shape: tuple[int, ...]) -> bool:
        return not (self.top and self.left and self.bottom < shape[0] and self.right < shape[1])

    def gap(self, other: "Piece") -> float:
        """The distance to the other piece, from a sample of the pixels of each."""
        mine, theirs = (slice(None, None, 1 + len(each) // 300) for each in (self, other))
        down = self.rows[mine, None] - other.rows[theirs]
        across = self.columns[mine, None] - other.columns[theirs]
        return float(np.sqrt((down * down + across * across).min())) - 1

    def box_gaps(self, other: "Piece") -> tuple[int, int]:
        """The rows and the columns between the two boxes: negative where they overlap."""
        return (
            max(self.top, other.top) - min(self.bottom, other.bottom),
            max(self.left, other.left) - min(self.right, other.right),
        )


def joined(pieces: list[Piece]) -> Piece:
    """Join the pieces into one that has all their pixels."""
    parts = zip(*((each.rows, each.columns, each.ink) for each in pieces), strict=True)
    return pieces[0] if len(pieces) == 1 else Piece(*map(np.concatenate, parts))


def boxes_of(pieces: list[Piece]) -> Array:
    """A row of left, top, right and bottom for each piece."""
    return np.array([piece.box for piece in pieces]).reshape(-1, 4)


def numbered(mask: Array) -> Array:
    """The number of each pixel's connected component, from 1. Outside the mask it is 0."""
    return np.asarray(scipy.ndimage.label(mask, _NEIGHBOURS)[0])


def pieces_of(ink: Array, mask: Array, smallest: float = 0) -> list[Piece]:
    """The mask's connected components that are at least `smallest` pixels high or wide."""
    numbers, found = numbered(mask), []
    for number, (down, across) in enumerate(scipy.ndimage.find_objects(numbers), 1):
        if max(down.stop - down.start, across.stop - across.start) >= smallest:
            rows, columns = np.nonzero(numbers[down, across] == number)
            rows, columns = rows + down.start, columns + across.start
            found.append(Piece(rows, columns, ink[rows, columns]))
    return found


def running(extreme: np.ufunc, image: Array, height: int, width: int) -> Array:
    """The minimum or maximum of each window of this size that lies within the image.

    Doubling the window with whole-array operations is ten times as fast as SciPy's filters.
    """
    for window in height, width:
        covered = 1
        while covered < window:
            step = min(covered, window - covered)
            image = extreme(image[step:], image[:-step])
            covered += step
        image = image.T
    return image


def padded(image: Array, margin: int, value: float = 0) -> Array:
    """The image with a margin of this value all round. On small images `np.pad` is slow."""
    result = np.full([side + 2 * margin for side in image.shape], value, image.dtype)
    result[margin : margin + image.shape[0], margin : margin + image.shape[1]] = image
    return result


def spread(image: Array, reach: int) -> Array:
    """A dilation: each pixel gets the largest value that lies up to `reach` pixels from it."""
    return running(np.maximum, padded(image, reach), 2 * reach + 1, 2 * reach + 1)
