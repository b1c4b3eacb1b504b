"""How a dataset's images look, in a few numbers, so that a new picture can be made to match."""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array

VISIBLE = 0.3  # the share of full ink from which a pixel counts towards the digit's size
_SAMPLE_IMAGES = 500
_SAMPLE_PIXELS = 2**22
_PIXELS_AT_ONCE = 2**20
# The least and the most of each of `_traits`, in MNIST and in any image at all.
_MNIST_LIMITS = (0, 0.95, 0.62, 0.46, 0.46), (0.02, 1, 0.76, 0.54, 0.54)
_NO_LIMITS = (0, 0.3, 0, 0, 0), (0.2, 1, 1, 1, 1)
_SLACK = np.array([0.02, 0.05, 0.04, 0.02, 0.02])


@dataclass(frozen=True)
class Style:
    """Lengths are in pixels and grey levels in 0..1."""

    shape: tuple[int, int]  # height, width
    paper: float  # the grey level of the background
    ink: float  # that of a full stroke
    box: float  # the side of the square that a digit fits
    centre: tuple[float, float]  # of mass: row, column
    stroke: tuple[float, float]  # the width of a thin stroke and of a thick one
    limits: tuple[tuple[float, ...], ...] = ()  # the least and the most of each of `_traits`
    resized_from: tuple[int, int] | None = None  # the shape of the pictures that it was made of

    def __post_init__(self) -> None:
        for name in ("shape", "centre", "stroke", "resized_from"):  # JSON gives back lists
            object.__setattr__(self, name, getattr(self, name) and tuple(getattr(self, name)))
        like_mnist = (self.shape, self.box) == ((28, 28), 20)
        limits = self.limits or (_MNIST_LIMITS if like_mnist else _NO_LIMITS)
        object.__setattr__(self, "limits", tuple(map(tuple, limits)))

    @property
    def dark_ink(self) -> bool:
        return self.ink < self.paper


def mnist_style(shape: tuple[int, int] = (28, 28)) -> Style:
    """MNIST's style, scaled to this shape."""
    scale = min(shape) / 28
    centre = shape[0] / 2, shape[1] / 2
    return Style(shape, 0.0, 1.0, 20 * scale, centre, (1.64 * scale, 3 * scale), _MNIST_LIMITS)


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
    inks = ((sample - paper) / (full - paper)).clip(0, 1)
    inks = inks[inks.max(axis=(1, 2)) > VISIBLE]
    inks = inks if len(inks) else np.ones((1, height, width))
    row, column = centre_of_mass(inks).mean(axis=1).round(2).tolist()
    thin, thick = np.quantile(stroke_width(inks), [0.1, 0.9]).round(2).tolist()
    box = float(np.median(_sizes(inks)))
    traits = _traits(sample, paper, full)
    # Images that vary much will also stray further beyond the range of a sample.
    slack = np.maximum(_SLACK, 1.5 * np.ptp(np.quantile(traits, [0.25, 0.75], axis=0), axis=0))
    slack[2] = max(slack[2], 1.1 / min(height, width))  # a size is a whole number of pixels
    limits = (traits.min(axis=0) - slack).round(2), (traits.max(axis=0) + slack).round(2)
    levels, rounded = (round(paper, 2), round(full, 2)), tuple(each.tolist() for each in limits)
    return Style((height, width), *levels, box, (row, column), (thin, thick), rounded)


def have_style(images: Array, style: Style) -> Array:
    """For each image of the style's shape, whether it could be one of the style's own."""
    least, most = np.array(style.limits) + np.array([[-1e-4], [1e-4]])
    step, full = 1 + _PIXELS_AT_ONCE // images[0].size, 255 if images.dtype == np.uint8 else 1
    parts = (images[at : at + step] / np.float32(full) for at in range(0, len(images), step))
    traits = np.concatenate([_traits(part, style.paper, style.ink) for part in parts])
    return np.asarray(((least <= traits) & (traits <= most)).all(axis=1))


def _traits(images: Array, paper: float, full: float) -> Array:
    """A row for each image: the ink on its paper, its darkest ink, its digit's size and centre."""
    inks = ((images - paper) / (full - paper)).clip(1e-9, 1)
    shape, darkest = np.array(inks.shape[1:]), inks.max(axis=(1, 2))
    edges = np.sort(np.hstack([inks[:, 0], inks[:, -1], inks[:, :, 0], inks[:, :, -1]]))
    tint = edges[:, edges.shape[1] // 3]
    centres = centre_of_mass(inks) / shape[:, None]
    return np.column_stack([tint, darkest, _sizes(inks) / shape.min(), *centres]).clip(0, 1)


def _sizes(inks: Array) -> Array:
    """The longer side of the visible ink in each image."""
    lines = (inks.max(axis) > VISIBLE for axis in (1, 2))
    spans = [each.shape[1] - each.argmax(1) - each[:, ::-1].argmax(1) for each in lines]
    return np.asarray(np.max(spans, axis=0))


def border(images: Array) -> Array:
    """The pixels along the four edges of one image or many."""
    return np.concatenate([images[..., [0, -1], :].ravel(), images[..., [0, -1]].ravel()])


def has_dark_ink(images: Array) -> bool:
    """For evenly lit images: the edges show the paper, and the ink pulls the mean its way."""
    return bool(images.mean() < np.median(border(images)))


def cropped(ink: Array) -> Array:
    """The smallest rectangle with all the visible ink."""
    visible = ink > VISIBLE
    rows, columns = np.flatnonzero(visible.any(axis=1)), np.flatnonzero(visible.any(axis=0))
    return ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def centre_of_mass(ink: Array) -> Array:
    """The row and the column, of one image or of many."""
    sums = ink.sum(axis=-1), ink.sum(axis=-2)
    return np.array([(each * np.arange(each.shape[-1])).sum(-1) / each.sum(-1) for each in sums])


def stroke_width(ink: Array) -> Array:
    """A long stroke's area is its width times its length, and its outline is twice its length."""
    padded = np.zeros((*ink.shape[:-2], ink.shape[-2] + 2, ink.shape[-1] + 2), ink.dtype)
    padded[..., 1:-1, 1:-1] = ink
    down, across = np.diff(padded, axis=-2)[..., :-1], np.diff(padded)[..., :-1, :]
    outline = np.sqrt(down * down + across * across).sum(axis=(-2, -1))
    return np.asarray(2 * ink.sum(axis=(-2, -1)) / outline)
