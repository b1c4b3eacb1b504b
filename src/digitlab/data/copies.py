"""Finding exact copies among a dataset's images.

A model that is scored on a copy of a training image only has to remember it. So `splits` keeps the
copies of an image together when it draws folds, and `digitlab inspect` counts the copies.
"""

from hashlib import sha256

import numpy as np

from digitlab.core.files import Array
from digitlab.data.dataset import unit_scale

_PIXELS_AT_ONCE = 2**20


def image_hashes(images: Array, rows: Array, threshold: float | None) -> Array:
    """Return a 64-bit hash of each of `images[rows]`, binarized first if there is a threshold."""
    hashes = bytearray()
    batch_size = 1 + _PIXELS_AT_ONCE // max(1, images[:1].size)
    for start in range(0, len(rows), batch_size):
        batch = images[rows[start : start + batch_size]]
        if threshold is not None:
            batch = _binarized(batch, threshold)
        hashes += b"".join(sha256(image.data).digest()[:8] for image in np.ascontiguousarray(batch))
    return np.frombuffer(hashes, "<u8")


def originals(images: Array, rows: Array | None = None, threshold: float | None = None) -> Array:
    """For each of `images[rows]`, return the position of the first image that is equal to it.

    That first image is its *original*. For example, the images [a, b, a] give [0, 1, 0]. With a
    `threshold`, images are binarized before they are compared.
    """
    hashes = image_hashes(images, np.arange(len(images)) if rows is None else rows, threshold)
    _, first_of_group, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first_of_group[group]


def count_copies(original: Array, is_test: Array) -> tuple[int, int]:
    """Count the images that repeat an earlier image, and the test images equal to a training image.

    `original` has, for each image, the position of the first image that is equal to it.
    """
    is_copy = original != np.arange(len(original))
    in_both_parts = np.isin(original[is_test], original[~is_test])
    return int(is_copy.sum()), int(in_both_parts.sum())


def describe_copies(copies: int, across: int) -> str:
    """Describe a dataset's exact copies in words.

    `copies` counts the images that repeat an earlier image. `across` counts the official test
    images that are also among the training images.
    """
    if not copies:
        return "none"
    text = f"{copies:,} {'images repeat' if copies > 1 else 'image repeats'} another"
    if across:
        text += f"; {across:,} of the official test part are in the training part too"
    return text


def _binarized(images: Array, threshold: float) -> Array:
    """Mark the pixels that are above a threshold, which is on a scale of 0..1.

    For uint8 images, the threshold is converted to a grey level. That is faster than converting
    every pixel to a float.
    """
    if images.dtype != np.uint8:
        return unit_scale(images) > threshold
    levels = np.arange(256, dtype=np.uint8)
    lowest_level_above = np.count_nonzero(unit_scale(levels) <= threshold)
    return images >= lowest_level_above
