"""Data augmentation for the networks: deskewing and random distortions, in one resampling.

A distortion moves each pixel by a weighted sum of a few fixed displacement fields. The fields 1, x
and y make it affine, and a grid of Gaussian bumps makes it elastic. An image's random weights for
the fields are called its mix. Images are unrolled, and x and y are measured from the centre.
"""

from functools import cache

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import Shape, neighbours

_BUMPS = 5  # along each axis


def warp(images: Array, shape: Shape, deskew: bool, mixes: Array | None = None) -> Array:
    """The images, deskewed if that is asked for, and distorted if there are `mixes`.

    `mixes` has a row for each image, as `random_mixes` draws them.
    """
    fields = _fields(*shape)
    x, y = fields[1:3]
    centre_x, centre_y, slant = _moments(images, x, y) if deskew else (0, 0, 0)
    if mixes is not None:
        mix_for_x, mix_for_y = np.hsplit(mixes, 2)
        x, y = x + mix_for_x @ fields, y + mix_for_y @ fields
    return _resample(images, shape, x + slant * y + centre_x, y + centre_y)


def _moments(images: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The x and y of each image's centre of mass, and its slant: the change of x per unit of y.

    The slant of a blank image, or of a horizontal line, is 0.
    """
    ink = np.maximum(images, 0)
    mass, *sums = np.hsplit(ink @ np.column_stack([x**0, x, y, x * y, y * y]), 5)
    mean_x, mean_y, mean_xy, mean_yy = (total / (mass + 1e-9) for total in sums)
    slant = (mean_xy - mean_x * mean_y) / (mean_yy - mean_y * mean_y + 1e-3)
    return mean_x, mean_y, np.clip(slant, -1, 1)


def _resample(images: Array, shape: Shape, x: Array, y: Array) -> Array:
    """Each image's values at the points (x, y), by bilinear interpolation. Outside it is 0."""
    height, width = shape
    x, y = x + (width - 1) / 2, y + (height - 1) / 2
    left = np.clip(np.floor(x), 0, max(width - 2, 0))
    top = np.clip(np.floor(y), 0, max(height - 2, 0))
    upper_pair = neighbours(images, top * width + left)
    lower_pair = neighbours(images, (top + 1) * width + left)
    upper, lower = _interpolate(upper_pair, x - left), _interpolate(lower_pair, x - left)
    return _interpolate([upper, lower], y - top)


def _interpolate(pair: list[Array], offset: Array) -> Array:
    """The first of the pair at an offset of 0, and the second at 1. Beyond them it fades to 0."""
    first, second = pair
    return first * np.maximum(1 - abs(offset), 0) + second * np.maximum(1 - abs(offset - 1), 0)


@cache
def _fields(height: int, width: int) -> Array:
    """The displacement fields as a (field, pixel) array: 1, x, y, and then the Gaussian bumps.

    The bumps are scaled so that at each pixel their squares sum to 1.
    """
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    centres = np.linspace(-0.4, 0.4, _BUMPS)[:, None]
    across, down = (
        np.exp(-(((position - centres) * 7) ** 2) / 2) for position in (x / width, y / height)
    )
    bumps = (across[:, None] * down).reshape(_BUMPS**2, -1)
    return np.array([x**0, x, y, *(bumps / np.sqrt((bumps**2).sum(axis=0)))], np.float32)


def random_mixes(
    random: np.random.Generator, count: int, shape: Shape, affine: float, elastic: float
) -> Array:
    """A random mix for each of `count` images: the fields' weights for x, and then those for y.

    The weights are uniform. Their standard deviations grow with `affine` and `elastic`.
    """
    pixel = max(shape) / 28  # one pixel of MNIST, at this image's size
    shift, stretch, bump = affine * pixel, affine / 10, elastic * pixel
    deviations = np.array([shift, stretch, stretch, *[bump] * _BUMPS**2] * 2, np.float32)
    uniform = random.random((count, len(deviations)), np.float32)
    return (uniform - np.float32(0.5)) * (np.float32(12**0.5) * deviations)


def faded(mixes: Array, fade: float, done: Array) -> Array:
    """The mixes, weakened towards the end of a fit until the fraction `fade` of them is gone.

    `done` says for each image how far the fit has come, from 0 to 1.
    """
    return mixes * (1 - fade * done[:, None] ** 4).astype(np.float32)
