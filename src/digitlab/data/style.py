"""A dataset's Style: a few numbers that say how its images look.

The numbers give the grey of paper and ink, and a digit's usual size, position and stroke width. A
model stores the style of its training images, so that the `pictures` package can make a new photo
look like those images.

An image's *traits* are five measurements of that one image, which `_traits` makes. An image *has* a
style if each trait lies within the limits that the style records.

An array called `ink` here runs from 0 for bare paper to 1 for a full stroke, whatever their greys.
"""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array

VISIBLE = 0.3  # the fraction of full ink from which a pixel counts towards the digit's size
_SAMPLE_IMAGES = 500
_SAMPLE_PIXELS = 2**22
_PIXELS_AT_ONCE = 2**20
# The lower and upper limits of the five numbers of `_traits`: in MNIST, and in any image at all.
_MNIST_LIMITS = (0, 0.95, 0.62, 0.46, 0.46), (0.02, 1, 0.76, 0.54, 0.54)
_NO_LIMITS = (0, 0.3, 0, 0, 0), (0.2, 1, 1, 1, 1)
_MIN_MARGINS = np.array([0.02, 0.05, 0.04, 0.02, 0.02])  # by which a sample's limits are widened
_SIZE_TRAIT = 2  # the position of the digit's size among the traits
_ROUNDING_MARGIN = 1e-4  # allows for float32's rounding when traits are compared with limits


@dataclass(frozen=True)
class Style:
    """How a dataset's images look. Lengths are in pixels, and grey levels in 0..1."""

    shape: tuple[int, int]  # height, width
    paper: float  # the grey level of the background
    ink: float  # the grey level of a full stroke
    box: float  # the side of the square that a digit fits
    centre: tuple[float, float]  # a digit's centre of mass: row, column
    stroke: tuple[float, float]  # the width of a thin stroke and of a thick one
    limits: tuple[tuple[float, ...], ...] = ()  # lower and upper limits for each of `_traits`
    resized_from: tuple[int, int] | None = None  # the pictures' shape, if a hint resized them

    def __post_init__(self) -> None:
        """Turn lists into tuples, and fill in the limits if there are none."""
        for name in ("shape", "centre", "stroke", "resized_from"):  # JSON gives back lists
            value = getattr(self, name)
            object.__setattr__(self, name, tuple(value) if value else value)
        # A style that version 0.1 stored has no limits.
        like_mnist = (self.shape, self.box) == ((28, 28), 20)
        limits = self.limits or (_MNIST_LIMITS if like_mnist else _NO_LIMITS)
        object.__setattr__(self, "limits", tuple(map(tuple, limits)))

    @property
    def dark_ink(self) -> bool:
        return self.ink < self.paper


def mnist_style(shape: tuple[int, int] = (28, 28)) -> Style:
    """Return MNIST's style, scaled to images of this shape."""
    scale = min(shape) / 28
    centre = shape[0] / 2, shape[1] / 2
    return Style(
        shape=shape,
        paper=0.0,
        ink=1.0,
        box=20 * scale,
        centre=centre,
        stroke=(1.64 * scale, 3 * scale),
        limits=_MNIST_LIMITS,
    )


def style_of(images: Array, rows: Array | None = None) -> Style:
    """Measure the style of `images[rows]`, on an evenly spaced sample of them."""
    rows = np.arange(len(images)) if rows is None else rows
    _, height, width = images.shape
    count = min(len(rows), _SAMPLE_IMAGES, max(1, _SAMPLE_PIXELS // (height * width)))
    sample = images[rows[np.arange(count) * len(rows) // count]].astype(np.float64)
    sample /= 255 if images.dtype == np.uint8 else 1

    paper, full_ink = _grey_levels(sample)
    inks = ((sample - paper) / (full_ink - paper)).clip(0, 1)
    inks = inks[inks.max(axis=(1, 2)) > VISIBLE]
    if not len(inks):  # all are blank, so a digit is taken to fill the image
        inks = np.ones((1, height, width))
    row, column = centre_of_mass(inks).mean(axis=1).round(2).tolist()
    thin, thick = np.quantile(stroke_width(inks), [0.1, 0.9]).round(2).tolist()
    return Style(
        shape=(height, width),
        paper=round(paper, 2),
        ink=round(full_ink, 2),
        box=float(np.median(_digit_sizes(inks))),
        centre=(row, column),
        stroke=(thin, thick),
        limits=_trait_limits(sample, paper, full_ink),
    )


def have_style(images: Array, style: Style) -> Array:
    """Return a mask of the images that already have the style. All must be of the style's shape."""
    lower, upper = np.array(style.limits)
    lower, upper = lower - _ROUNDING_MARGIN, upper + _ROUNDING_MARGIN
    white = np.float32(255 if images.dtype == np.uint8 else 1)
    size = 1 + _PIXELS_AT_ONCE // images[0].size
    batches = (images[start : start + size] / white for start in range(0, len(images), size))
    traits = np.concatenate([_traits(batch, style.paper, style.ink) for batch in batches])
    return np.asarray(((lower <= traits) & (traits <= upper)).all(axis=1))


def _grey_levels(images: Array) -> tuple[float, float]:
    """Return the typical grey of the paper and that of a full stroke, for images of 0..1."""
    paper = float(np.median(border(images)))
    peaks = images.min(axis=(1, 2)) if has_dark_ink(images) else images.max(axis=(1, 2))
    full_ink = float(np.median(peaks.clip(0, 1)))
    if (
        abs(full_ink - paper) < 0.01
    ):  # most images are blank: assume white ink on black, or the reverse
        full_ink = 1 - round(paper)
    return paper, full_ink


def _trait_limits(sample: Array, paper: float, full_ink: float) -> tuple[tuple[float, ...], ...]:
    """Return the lower and the upper limit of each trait: its range in a sample, with a margin."""
    traits = _traits(sample, paper, full_ink)
    # Images that vary much will also stray further beyond the range of a sample.
    interquartile_ranges = np.ptp(np.quantile(traits, [0.25, 0.75], axis=0), axis=0)
    margins = np.maximum(_MIN_MARGINS, 1.5 * interquartile_ranges)
    # A digit's size changes in whole pixels, so its margin must be a little over one pixel.
    margins[_SIZE_TRAIT] = max(margins[_SIZE_TRAIT], 1.1 / min(sample.shape[1:]))
    lower = (traits.min(axis=0) - margins).round(2)
    upper = (traits.max(axis=0) + margins).round(2)
    return tuple(lower.tolist()), tuple(upper.tolist())


def _traits(images: Array, paper: float, full_ink: float) -> Array:
    """Measure the five traits of each image. The result has shape (images, 5) and values of 0..1.

    The traits are the amount of ink along the image's edges, its strongest ink, its digit's size,
    and the row and the column of its centre of mass. The last three are fractions of the image's
    size.
    """
    inks = ((images - paper) / (full_ink - paper)).clip(1e-9, 1)
    shape = np.array(inks.shape[1:])
    edges = np.sort(np.hstack([inks[:, 0], inks[:, -1], inks[:, :, 0], inks[:, :, -1]]))
    edge_ink = edges[:, edges.shape[1] // 3]  # a low quantile, as a digit may touch the edge
    strongest_ink = inks.max(axis=(1, 2))
    sizes = _digit_sizes(inks) / shape.min()
    centres = centre_of_mass(inks) / shape[:, None]
    return np.column_stack([edge_ink, strongest_ink, sizes, *centres]).clip(0, 1)


def _digit_sizes(inks: Array) -> Array:
    """Return the longer side of the box around each image's visible ink, in pixels."""

    def extent(has_ink: Array) -> Array:
        """For each row of flags, the length from its first True to its last."""
        blank_before, blank_after = has_ink.argmax(axis=1), has_ink[:, ::-1].argmax(axis=1)
        return np.asarray(has_ink.shape[1] - blank_before - blank_after)

    widths, heights = extent(inks.max(axis=1) > VISIBLE), extent(inks.max(axis=2) > VISIBLE)
    return np.asarray(np.maximum(widths, heights))


def border(images: Array) -> Array:
    """Return the pixels along the four edges of one image or of many, as one flat array."""
    return np.concatenate([images[..., [0, -1], :].ravel(), images[..., [0, -1]].ravel()])


def has_dark_ink(images: Array) -> bool:
    """Whether evenly lit images have ink that is darker than their paper.

    The pixels along the edges are taken to be paper. Dark ink makes the mean of all pixels darker
    than those edges.
    """
    return bool(images.mean() < np.median(border(images)))


def cropped(ink: Array) -> Array:
    """Crop an image to the smallest rectangle that holds all its visible ink."""
    visible = ink > VISIBLE
    rows, columns = np.flatnonzero(visible.any(axis=1)), np.flatnonzero(visible.any(axis=0))
    return ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def centre_of_mass(ink: Array) -> Array:
    """Return the row and the column of the ink's centre: shape (2,), or (2, n) for n images."""

    def mean_position(profile: Array) -> Array:
        return np.asarray((profile * np.arange(profile.shape[-1])).sum(-1) / profile.sum(-1))

    return np.array([mean_position(ink.sum(axis=-1)), mean_position(ink.sum(axis=-2))])


def stroke_width(ink: Array) -> Array:
    """Estimate the width of the strokes in one image, or in each of many, in pixels.

    A long stroke's area is its width times its length, and its outline is twice its length. So the
    width is twice the area divided by the outline. The outline's length is measured by summing the
    magnitude of the image's gradient over all pixels.
    """
    padded = np.zeros((*ink.shape[:-2], ink.shape[-2] + 2, ink.shape[-1] + 2), ink.dtype)
    padded[..., 1:-1, 1:-1] = ink
    down, across = np.diff(padded, axis=-2)[..., :-1], np.diff(padded)[..., :-1, :]
    outline = np.sqrt(down * down + across * across).sum(axis=(-2, -1))
    return np.asarray(2 * ink.sum(axis=(-2, -1)) / outline)
