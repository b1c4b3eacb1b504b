"""Deskewing, and the random distortions of the training images, in one resampling.

A displacement is a random mix of a few fixed fields: 1, x and y make it affine, and a grid of
Gaussian bumps makes it elastic. Images are unrolled, and x and y are measured from the centre.
"""

from functools import cache

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import Shape, neighbours

_BUMPS = 5  # along each axis


def warp(images: Array, shape: Shape, deskew: bool, mixes: Array | None = None) -> Array:
    """Each pixel is read from its own place, displaced by `mixes` and then stood upright."""
    fields = _fields(*shape)
    x, y = fields[1:3]
    centre_x, centre_y, slant = _moments(images, x, y) if deskew else (0, 0, 0)
    if mixes is not None:
        along_x, along_y = np.hsplit(mixes, 2)
        x, y = x + along_x @ fields, y + along_y @ fields
    return _resample(images, shape, x + slant * y + centre_x, y + centre_y)


def _moments(images: Array, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The ink's centre of mass, and its slant. That of a blank or flat image is 0."""
    mass, *sums = np.hsplit(np.maximum(images, 0) @ np.column_stack([x**0, x, y, x * y, y * y]), 5)
    mean_x, mean_y, mean_xy, mean_yy = (each / (mass + 1e-9) for each in sums)
    slant = (mean_xy - mean_x * mean_y) / (mean_yy - mean_y * mean_y + 1e-3)
    return mean_x, mean_y, np.clip(slant, -1, 1)


def _resample(images: Array, shape: Shape, x: Array, y: Array) -> Array:
    """Bilinear interpolation. All is blank beyond the edges."""
    height, width = shape
    x, y = x + (width - 1) / 2, y + (height - 1) / 2
    left, top = (np.clip(np.floor(at), 0, max(n - 2, 0)) for at, n in ((x, width), (y, height)))

    def between(pair: list[Array], at: Array) -> Array:
        return pair[0] * np.maximum(1 - abs(at), 0) + pair[1] * np.maximum(1 - abs(at - 1), 0)

    upper, lower = (neighbours(images, row * width + left) for row in (top, top + 1))
    return between([between(upper, x - left), between(lower, x - left)], y - top)


@cache
def _fields(height: int, width: int) -> Array:
    """(field, pixel): 1, x, y, then the bumps, scaled so that their squares sum to 1."""
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    centres = np.linspace(-0.4, 0.4, _BUMPS)[:, None]
    across, down = (np.exp(-(((at - centres) * 7) ** 2) / 2) for at in (x / width, y / height))
    bumps = (across[:, None] * down).reshape(_BUMPS**2, -1)
    return np.array([x**0, x, y, *(bumps / np.sqrt((bumps**2).sum(axis=0)))], np.float32)


def random_mixes(
    random: np.random.Generator, count: int, shape: Shape, affine: float, elastic: float
) -> Array:
    """For each image, how much of each field moves it along x, and then along y."""
    pixel = max(shape) / 28
    spreads = [affine * pixel, affine / 10, affine / 10, *[elastic * pixel] * _BUMPS**2] * 2
    uniform = random.random((count, len(spreads)), np.float32)
    return (uniform - np.float32(0.5)) * (np.float32(12**0.5) * np.array(spreads, np.float32))


def faded(mixes: Array, fade: float, done: Array) -> Array:
    """Weaker towards the end of a fit. `done` runs from 0 to 1, with an entry for each image."""
    return mixes * (1 - fade * done[:, None] ** 4).astype(np.float32)
