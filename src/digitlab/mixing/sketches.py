"""Describing an image by about a hundred numbers that survive a change of size or contrast.

A *sketch* is the lowest 10 x 10 frequencies of an image's discrete cosine transform, without the
first, which is the mean grey. `near_duplicates` compares the images of two datasets by their
sketches.

Images of different sizes are first shrunk to the same shape. A *shrinker* imitates one library's
way of resizing. It takes an old and a new length, and returns the matrix of shape (new, old) that
resizes one row or column of pixels.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from digitlab.core.files import Array

_FREQUENCIES = 10  # along each axis
# A sketch is scaled to this norm and rounded to whole numbers. Dot products of sketches are then
# exact in float32, and so are the same with any BLAS.
_NORM = 2048
_PIXELS_AT_ONCE = 2**16  # few enough to stay in the CPU's cache

Shrinker = Callable[[int, int], Array]


def _shrink_as_pillow(pillow_filter: Image.Resampling, old: int, new: int) -> Array:
    """Return the matrix of one of Pillow's filters, found by resizing an identity matrix."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    weights = np.asarray(identity.resize((old, new), pillow_filter), float)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))  # so that flat grey stays flat


def _shrink_as_opencv(old: int, new: int) -> Array:
    """Interpolate linearly, with the images' edges aligned, as OpenCV and PyTorch do."""
    return _linear_interpolation((np.arange(new) + 0.5) * old / new - 0.5, old)


def _shrink_as_scipy(old: int, new: int) -> Array:
    """Interpolate linearly, with the centres of the corner pixels aligned, as SciPy's zoom does."""
    return _linear_interpolation(np.linspace(0, old - 1, new), old)


def _linear_interpolation(positions: Array, length: int) -> Array:
    """Return the matrix that samples a line of `length` pixels at fractional positions."""
    return np.asarray(np.maximum(1 - abs(positions[:, None] - np.arange(length)), 0))


def _crop_to_centre(old: int, new: int) -> Array:
    """Return the matrix that keeps the middle `new` of `old` pixels, which undoes padding."""
    return np.eye(new, old, (old - new) // 2)


_PILLOW_FILTERS = "BICUBIC", "BILINEAR", "LANCZOS", "HAMMING", "BOX", "NEAREST"
SHRINKERS: list[Shrinker] = [
    *(partial(_shrink_as_pillow, Image.Resampling[name]) for name in _PILLOW_FILTERS),
    _shrink_as_opencv,
    _shrink_as_scipy,
    _crop_to_centre,
]


def sketches_of(images: Array, rows: Array, shape: tuple[int, ...], shrinker: Shrinker) -> Array:
    """Shrink `images[rows]` to `shape`, and return their sketches, one float32 row each."""
    shrink_height, shrink_width = map(shrinker, images.shape[1:], shape)
    vertical, horizontal = map(_cosines, shape)
    # A filter with negative weights, such as bicubic, can give values beyond an image's range. A
    # program that made a resized copy will have clipped those values, so we clip them too.
    overshoots = min(shrink_height.min(), shrink_width.min()) < -1e-6
    if not overshoots:  # shrinking and transforming are then a single linear map
        vertical, horizontal = vertical @ shrink_height, horizontal @ shrink_width

    sketch_length = len(vertical) * len(horizontal) - 1  # the mean grey is left out
    sketches = np.empty((len(rows), sketch_length), np.float32)
    for batch in batches(len(rows), 1 + _PIXELS_AT_ONCE // images[0].size):
        pixels = images[rows[batch]]
        if overshoots:
            lowest = pixels.min(axis=(1, 2), keepdims=True).astype(float)
            highest = pixels.max(axis=(1, 2), keepdims=True).astype(float)
            pixels = _transform(pixels, shrink_height, shrink_width).clip(lowest, highest)
        spectra = _transform(pixels, vertical, horizontal).reshape(len(pixels), -1)
        sketches[batch] = np.rint(_NORM * unit_vectors(spectra[:, 1:]))
    return sketches


def squared_frequencies(shape: tuple[int, ...]) -> Array:
    """Return the squared frequency of each number in the sketch of an image of this shape."""
    vertical, horizontal = (np.arange(min(side, _FREQUENCIES)) for side in shape)
    return np.add.outer(vertical**2, horizontal**2).ravel()[1:]


def unit_vectors(vectors: Array) -> Array:
    """Scale each row to a norm of 1. A row of zeros, such as a blank image's, stays zero."""
    return np.asarray(vectors / norms_of(vectors))


def norms_of(vectors: Array) -> Array:
    """Return each row's norm, as a column. A small floor makes the result safe to divide by."""
    return np.asarray(np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-3)[:, None])


def batches(count: int, size: int) -> Iterator[slice]:
    """Yield slices that cover `count` items, `size` at a time."""
    return (slice(start, start + size) for start in range(0, count, size))


def _cosines(length: int) -> Array:
    """Return the first rows of the cosine transform's matrix, for a line of `length` pixels."""
    frequencies = np.arange(min(length, _FREQUENCIES))
    return np.cos(np.pi / length * np.outer(frequencies, np.arange(length) + 0.5))


def _transform(images: Array, vertical: Array, horizontal: Array) -> Array:
    """Apply one matrix to the images' columns and another to their rows, in float64."""
    return np.asarray(vertical @ images.astype(float, copy=False) @ horizontal.T.copy())
