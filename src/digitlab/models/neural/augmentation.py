"""Data augmentation for the networks: deskewing and random distortions, in one resampling.

A distortion moves each pixel by a weighted sum of a few fixed displacement fields. The fields 1, x
and y give an affine distortion, and a grid of Gaussian bumps gives an elastic one. An image's
random weights for the fields are called its *mix*.

Each image is flattened into a row. Pixel coordinates x and y are measured from the image's centre.
"""

from functools import cache

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import Shape, neighbours

_BUMPS = 5  # along each axis
_BUMPS_REACH = 0.4  # how far the outer bumps lie from the centre, as a fraction of the image's side
_BUMP_SHARPNESS = 7  # a bump's standard deviation is the image's side divided by this
_MNIST_SIDE = 28


def warp(images: Array, shape: Shape, deskew: bool, mixes: Array | None = None) -> Array:
    """The images, deskewed if that is asked for, and distorted if there are `mixes`.

    Deskewing centres each image's ink, and shears it upright. `mixes` has a row for each image, as
    `random_mixes` draws them.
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
    terms = np.column_stack([np.ones_like(x), x, y, x * y, y * y])
    mass, *sums = np.hsplit(ink @ terms, 5)  # each term, summed over the image's ink
    mean_x, mean_y, mean_xy, mean_yy = (total / (mass + 1e-9) for total in sums)
    # The slant is cov(x, y) / var(y). The small constants prevent divisions by 0.
    slant = (mean_xy - mean_x * mean_y) / (mean_yy - mean_y * mean_y + 1e-3)
    return mean_x, mean_y, np.clip(slant, -1, 1)


def _resample(images: Array, shape: Shape, x: Array, y: Array) -> Array:
    """Each image's values at the points (x, y), by bilinear interpolation.

    Beyond the edges of an image, its values fade to 0.
    """
    height, width = shape
    x, y = x + (width - 1) / 2, y + (height - 1) / 2
    left = np.clip(np.floor(x), 0, max(width - 2, 0))
    top = np.clip(np.floor(y), 0, max(height - 2, 0))
    # `neighbours` gives the pixel at each flat index, and the pixel to its right.
    upper_pair = neighbours(images, top * width + left)
    lower_pair = neighbours(images, (top + 1) * width + left)
    upper, lower = _interpolate(upper_pair, x - left), _interpolate(lower_pair, x - left)
    return _interpolate([upper, lower], y - top)


def _interpolate(pair: list[Array], offset: Array) -> Array:
    """Interpolate linearly between the first of the pair, at offset 0, and the second, at 1.

    Outside that range the result fades, and reaches 0 at the offsets -1 and 2.
    """
    first, second = pair
    return first * np.maximum(1 - abs(offset), 0) + second * np.maximum(1 - abs(offset - 1), 0)


@cache
def _fields(height: int, width: int) -> Array:
    """The displacement fields as a (field, pixel) array: 1, x, y, and then the Gaussian bumps.

    The bumps are scaled so that at each pixel their squares sum to 1.
    """
    row, column = np.indices((height, width)).reshape(2, -1)
    x, y = column - (width - 1) / 2, row - (height - 1) / 2
    centres = np.linspace(-_BUMPS_REACH, _BUMPS_REACH, _BUMPS)[:, None]
    across, down = (
        np.exp(-(((position - centres) * _BUMP_SHARPNESS) ** 2) / 2)
        for position in (x / width, y / height)
    )
    bumps = (across[:, None] * down).reshape(_BUMPS**2, -1)
    scaled_bumps = bumps / np.sqrt((bumps**2).sum(axis=0))
    return np.array([np.ones_like(x), x, y, *scaled_bumps], np.float32)


def random_mixes(
    random: np.random.Generator, count: int, shape: Shape, affine: float, elastic: float
) -> Array:
    """Draw a random mix for each of `count` images, as a row of weights for the fields.

    The first half of a row displaces the pixels along x, and the second half along y. The weights
    are uniform around 0. `affine` scales those of the fields 1, x and y, which shift and stretch
    the image. `elastic` scales those of the bumps.
    """
    pixel = max(shape) / _MNIST_SIDE  # one pixel of MNIST, at this image's size
    shift, stretch, bump = affine * pixel, affine / 10, elastic * pixel
    deviations = np.array([shift, stretch, stretch, *[bump] * _BUMPS**2] * 2, np.float32)
    uniform = random.random((count, len(deviations)), np.float32)
    widths = np.float32(12**0.5) * deviations  # a uniform's deviation is its width / sqrt(12)
    return (uniform - np.float32(0.5)) * widths


def faded(mixes: Array, fade: float, done: Array) -> Array:
    """Weaken the mixes as training goes on. At its very end they are multiplied by 1 - `fade`.

    `done` has, for each image, the fraction of the training that is over when the image is used.
    Its fourth power keeps the distortions at nearly full strength until late.
    """
    return mixes * (1 - fade * done[:, None] ** 4).astype(np.float32)
