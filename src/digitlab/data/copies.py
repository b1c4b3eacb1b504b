"""Exact copies of images. A model that is scored on a copy of a training image need only recall."""

from hashlib import sha256

import numpy as np

from digitlab.core.files import Array
from digitlab.data.dataset import unit_scale

_PIXELS_AT_ONCE = 2**20


def image_hashes(images: Array, rows: Array, threshold: float | None) -> Array:
    """64 bits for each of `images[rows]`, as a model with this threshold sees it."""
    hashes, step = bytearray(), 1 + _PIXELS_AT_ONCE // max(1, images[:1].size)
    for start in range(0, len(rows), step):
        some = images[rows[start : start + step]]
        seen = np.ascontiguousarray(some if threshold is None else _above(some, threshold))
        hashes += b"".join(sha256(image.data).digest()[:8] for image in seen)
    return np.frombuffer(hashes, "<u8")


def originals(images: Array, rows: Array | None = None, threshold: float | None = None) -> Array:
    """For each of `images[rows]`, the position among them of the first that looks the same.

    So `mask[originals(...)]` puts every copy on the side that the mask gives to its original.
    """
    hashes = image_hashes(images, np.arange(len(images)) if rows is None else rows, threshold)
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first[group]


def count_copies(original: Array, is_test: Array) -> tuple[int, int]:
    """How many images repeat an earlier one, and how many test images are training images too."""
    across = np.isin(original[is_test], original[~is_test])
    return int(np.sum(original != np.arange(len(original)))), int(across.sum())


def describe_copies(copies: int, across: int) -> str:
    if not copies:
        return "none"
    shared = f"; {across:,} of the official test part are in the training part too" * bool(across)
    return f"{copies:,} {'images repeat' if copies > 1 else 'image repeats'} another{shared}"


def _above(images: Array, threshold: float) -> Array:
    """Bytes are compared as bytes, with the lowest grey level that is above the threshold."""
    if images.dtype != np.uint8:
        return unit_scale(images) > threshold
    levels = np.arange(256, dtype=np.uint8)
    return images >= np.count_nonzero(unit_scale(levels) <= threshold)
