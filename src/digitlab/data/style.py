"""How a dataset's images look, in a few numbers, so that a new picture can be made to match."""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array

VISIBLE = 0.3  # the share of full ink from which a pixel counts towards the digit's size
_SAMPLE_IMAGES = 500
_SAMPLE_PIXELS = 2**22


@dataclass(frozen=True)
class Style:
    """Lengths are in pixels and grey levels in 0..1."""

    shape: tuple[int, int]  # height, width
    paper: float  # the grey level of the background
    ink: float  # that of a full stroke
    box: float  # the side of the square that a digit fits
    centre: tuple[float, float]  # of mass: row, column
    stroke: tuple[float, float]  # the width of a thin stroke and of a thick one

    def __post_init__(self) -> None:
        for name in ("shape", "centre", "stroke"):  # JSON gives them back as lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def dark_ink(self) -> bool:
        return self.ink < self.paper


def style_of(images: Array, rows: Array | None = None) -> Style:
    """The style of `images[rows]`, from an evenly spaced sample."""
    rows = np.arange(len(images)) if rows is None else rows
    _, height, width = images.shape
    count = min(len(rows), _SAMPLE_IMAGES, max(1, _SAMPLE_PIXELS // (height * width)))
    sample = images[rows[np.arange(count) * len(rows) // count]].astype(np.float64)
    sample /= 255 if images.dtype == np.uint8 else 1

    paper = float(np.median(border(sample)))
    peaks = sample.min(axis=(1, 2)) if has_dark_ink(sample) else sample.max(axis=(1, 2))
    full = float(np.median(peaks.clip(0, 1)))
    full = 1 - round(paper) if abs(full - paper) < 0.01 else full  # mostly empty images
    inks = [ink for ink in ((sample - paper) / (full - paper)).clip(0, 1) if ink.max() > VISIBLE]
    inks = inks or [np.ones((height, width))]
    row, column = np.mean([centre_of_mass(ink) for ink in inks], axis=0).round(2).tolist()
    thin, thick = np.quantile([stroke_width(ink) for ink in inks], [0.1, 0.9]).round(2).tolist()
    box = float(np.median([max(cropped(ink).shape) for ink in inks]))
    return Style(
        (height, width), round(paper, 2), round(full, 2), box, (row, column), (thin, thick)
    )


def border(images: Array) -> Array:
    """The pixels along the four edges of one image or many."""
    return np.concatenate([images[..., [0, -1], :].ravel(), images[..., [0, -1]].ravel()])


def has_dark_ink(images: Array) -> bool:
    """For evenly lit images: the edges show the paper, and the ink pulls the mean its way."""
    return bool(images.mean() < np.median(border(images)))


def cropped(ink: Array, margin: int = 0) -> Array:
    """The smallest rectangle with all the visible ink, and a margin around it."""
    rows, columns = np.nonzero(ink > VISIBLE)
    top, bottom = rows.min(), rows.max() + 1 + 2 * margin
    left, right = columns.min(), columns.max() + 1 + 2 * margin
    return np.pad(ink, margin)[top:bottom, left:right]


def centre_of_mass(ink: Array) -> Array:
    return np.asarray((np.indices(ink.shape) * ink).sum(axis=(1, 2)) / ink.sum())


def stroke_width(ink: Array) -> float:
    """A long stroke's area is its width times its length, and its outline is twice its length."""
    padded = np.pad(ink, 1)
    down, across = np.diff(padded, axis=0)[:, :-1], np.diff(padded, axis=1)[:-1]
    return float(2 * ink.sum() / np.sqrt(down * down + across * across).sum())
