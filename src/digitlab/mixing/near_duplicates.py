"""Copies of images in another dataset, where they may have another size, polarity or contrast."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from digitlab.core.files import Array

_WAVES = 10  # along each axis: an image is compared by its slowest cosines
# What the best match leaves unexplained. A resized copy or a JPEG leaves less, and each of MNIST's
# test images more, against its training images.
_MOST_MISFIT = 0.05
_LENGTH = 2048  # of a sketch. Its numbers are whole, so that any BLAS sums their products exactly
_NUMBERS_AT_ONCE = 2**22

Shrink = Callable[[int, int], Array]  # the matrix that takes a line of so many pixels to so many


def find_near_duplicates(images: Array, rows: Array, known: Array, known_rows: Array) -> Array:
    """Mark those of `images[rows]` that are the same drawing as one of `known[known_rows]`."""
    found, common = np.zeros(len(rows), bool), np.minimum(images.shape[1:], known.shape[1:])
    if not len(rows) or not len(known_rows):
        return found
    down, across = np.indices(np.minimum(common, _WAVES).tolist()).reshape(2, -1)[:, 1:]
    for shrink in _SHRINKS[: 1 if images.shape[1:] == known.shape[1:] else None]:
        new = _sketches(images, rows[~found], common, shrink)
        old = _sketches(known, known_rows, common, shrink)
        nearest = [abs(new[part] @ old.T).argmax(1) for part in _parts(len(new), len(old))]
        misfits = _misfits(new, old[np.concatenate(nearest)], down**2 + across**2)
        found[~found] = misfits < _MOST_MISFIT
        if found.all():
            break
    return found


def _filtered(kind: Image.Resampling) -> Shrink:
    def shrink(old: int, new: int) -> Array:
        return np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), kind))

    return shrink


def _between_pixels(old: int, new: int) -> Array:
    """As OpenCV and PyTorch resize."""
    return _interpolating((np.arange(new) + 0.5) * old / new - 0.5, old)


def _between_corners(old: int, new: int) -> Array:
    """As SciPy's zoom does."""
    return _interpolating(np.linspace(0, old - 1, new), old)


def _interpolating(places: Array, old: int) -> Array:
    return np.asarray(np.maximum(1 - abs(places[:, None] - np.arange(old)), 0))


def _trimmed(old: int, new: int) -> Array:
    return np.eye(new, old, (old - new) // 2)


_FILTERS = "BICUBIC", "BILINEAR", "LANCZOS", "HAMMING", "BOX", "NEAREST"
_SHRINKS = [_filtered(Image.Resampling[name]) for name in _FILTERS]
_SHRINKS += [_between_pixels, _between_corners, _trimmed]


def _sketches(images: Array, rows: Array, shape: Array, shrink: Shrink) -> Array:
    """How much of each cosine the images hold at this shape, but for their mean grey."""
    lower, narrower = map(shrink, images.shape[1:], shape.tolist())
    down, across = (
        np.cos(np.pi / side * np.outer(range(min(side, _WAVES)), np.arange(side) + 0.5))
        for side in shape
    )
    sketches = []
    for part in _parts(len(rows), 16 * images[0].size):
        some = images[rows[part]].astype(float)
        ends = (end(some, axis=(1, 2), keepdims=True) for end in (np.min, np.max))
        small = np.clip(lower @ some @ narrower.T, *ends)  # a filter overshoots, a picture cannot
        waves = (down @ small @ across.T).reshape(len(some), -1)
        sketches.append(np.rint(_LENGTH * _unit(waves[:, 1:])).astype(np.float32))
    return np.concatenate(sketches)


def _misfits(new: Array, old: Array, blur: Array) -> Array:
    """What is left of each new sketch, once the old one is scaled and blurred to fit it best."""
    new, old = _unit(new.astype(float)), _unit(old.astype(float))
    change = _unit(old * (blur - np.vecdot(old * blur, old)[:, None]))
    explained = np.vecdot(new, old) ** 2 + np.vecdot(new, change) ** 2
    return np.asarray(np.sqrt(np.maximum(1 - explained, 0)))


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3))


def _parts(count: int, numbers_each: int) -> Iterator[slice]:
    step = 1 + _NUMBERS_AT_ONCE // numbers_each
    return (slice(at, at + step) for at in range(0, count, step))
