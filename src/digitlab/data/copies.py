"""Finding exact copies among a dataset's images.

A model that is scored on a copy of a training image only has to remember it. So `splits` keeps all
copies of an image on one side, and `digitlab inspect` counts them.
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
    """For each of `images[rows]`, return the position of its original: the first that is equal.

    An image that copies no earlier one is its own original. So `mask[originals(...)]` puts every
    copy on the side that the mask gives to its original.
    """
    hashes = image_hashes(images, np.arange(len(images)) if rows is None else rows, threshold)
    _, first_of_group, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first_of_group[group]


def count_copies(original: Array, is_test: Array) -> tuple[int, int]:
    """Count the images that repeat an earlier one, and the test images that are training ones too.

    `original` is the result of `originals`.
    """
    is_copy = original != np.arange(len(original))
    in_both_parts = np.isin(original[is_test], original[~is_test])
    return int(is_copy.sum()), int(in_both_parts.sum())


def describe_copies(copies: int, across: int) -> str:
    """Put the two counts of `count_copies` into words."""
    if not copies:
        return "none"
    text = f"{copies:,} {'images repeat' if copies > 1 else 'image repeats'} another"
    if across:
        text += f"; {across:,} of the official test part are in the training part too"
    return text


def _binarized(images: Array, threshold: float) -> Array:
    """Mark the pixels above a threshold of 0..1. Bytes are compared as bytes, which is faster."""
    if images.dtype != np.uint8:
        return unit_scale(images) > threshold
    levels = np.arange(256, dtype=np.uint8)
    lowest_level_above = np.count_nonzero(unit_scale(levels) <= threshold)
    return images >= lowest_level_above
