"""Bringing a dataset's pixels from the scale of its files to the one that a Dataset has.

Files store pixels as 0..255, as 0..1, or on a scale that the `pixel_range` hint gives. A Dataset
has bytes of 0..255 where those are exact, and otherwise float32 of about 0..1.
"""

from collections.abc import Iterator

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import require_bytes
from digitlab.readers.parts import Part

Scale = tuple[float, float]  # the stored values that become 0 and 1
_ROUNDING = 0.13  # of a grey level: the most that k/255 is off when printed with three decimals
_OVERSHOOT = 0.25  # of the range: cubic resizing, as in ex3, goes a little past both ends
_LUMA_WEIGHTS = np.array([19595, 38470, 7471]) / 2**16  # of red, green and blue, as in Pillow
_VALUES_AT_ONCE = 2**19


def pixel_extremes(parts: list[Part]) -> tuple[float, float]:
    """Return the lowest and the highest pixel value in all the parts.

    Raise an error if a pixel is not finite, or if one part is on a scale of 0..1 and another is
    not.
    """
    extremes = np.array([(part.images.min(), part.images.max()) for part in parts], float)
    for part, (low, high) in zip(parts, extremes, strict=True):
        if not np.isfinite([low, high]).all():
            index = tuple(np.argwhere(~np.isfinite(part.images))[0])
            fault = f"image {index[0] + 1} has a pixel that is {part.images[index]}"
            raise DigitlabError(f"in {part.name}, {fault}. Correct or remove that image.")
        if 0 < high <= 1 and extremes.max() > 2:  # on the larger scale, this part would be black
            raise DigitlabError(f"only the pixels of {part.name} are 0..1. Save all on one scale.")
    return float(extremes.min()), float(extremes.max())


def scale_of(low: float, high: float, pixel_range: float | Scale | None) -> Scale:
    """Return the two stored values that should become 0 and 1, such as (0, 255).

    `low` and `high` are the lowest and the highest pixel. The `pixel_range` hint gives the scale if
    it is set. Otherwise the scale is 0..1 or 0..255, whichever the pixels fill more than half of.
    If the pixels do not fit the scale, the error suggests a value for the hint.
    """
    observed = f"the pixels run from {low:g} to {high:g}"
    likely = _likely_range(low, high)
    remedy = f"Set pixel_range to {likely}, or to the [low, high] of their true scale."
    if pixel_range is not None:
        scale = pixel_range if isinstance(pixel_range, tuple) else (0.0, pixel_range)
        margin = _OVERSHOOT * abs(scale[1] - scale[0])
        if low < min(scale) - margin or high > max(scale) + margin:
            raise DigitlabError(f"{observed}, beyond {scale[0]:g}..{scale[1]:g}. {remedy}")
        return scale
    if low >= -_OVERSHOOT and (0.5 < high <= 1 + _OVERSHOOT or low == high == 0):
        return 0, 1
    if low >= 0 and 128 <= high <= 255:
        return 0, 255
    raise DigitlabError(f"{observed}, which is neither 0..1 nor 0..255. {remedy}")


def join_rescaled(parts: list[Part], scale: Scale) -> Array:
    """Concatenate the parts' images, make them grey, and rescale them from `scale`.

    The result is uint8 of 0..255 if every pixel falls on one of those levels, and otherwise float32
    of about 0..1.
    """
    as_bytes = _join_as_bytes(parts, scale)
    if as_bytes is not None:
        return as_bytes
    zero, one = scale
    images = _allocate(parts, np.float32)
    for rows, batch in _batches(parts):
        values = (batch.astype(np.float32) - np.float64(zero)) / (one - zero)
        images[rows] = _grey(values) if batch.ndim == 4 else values
    return images


def _join_as_bytes(parts: list[Part], scale: Scale) -> Array | None:
    """Join the parts' images as grey bytes, or return None if a pixel lies between two levels."""
    zero, one = scale
    images = _allocate(parts, np.uint8)
    for rows, batch in _batches(parts):
        if batch.dtype != np.uint8 or scale != (0, 255):
            levels = (batch.astype(np.float32) - zero) * (255 / (one - zero))
            batch = np.rint(levels).clip(0, 255)
            if np.abs(levels - batch).max() > _ROUNDING:
                return None
        images[rows] = np.floor(_grey(batch) + 0.5) if batch.ndim == 4 else batch
    return images


def _allocate(parts: list[Part], dtype: type) -> Array:
    """Return an empty array for the grey images of all parts, after checking that it fits."""
    shape = sum(len(part.images) for part in parts), *parts[0].image_shape
    require_bytes(np.prod(shape, dtype=float) * np.dtype(dtype).itemsize)
    return np.empty(shape, dtype)


def _batches(parts: list[Part]) -> Iterator[tuple[slice, Array]]:
    """Yield a few images at a time, to save memory, with their rows in the joined array."""
    row = 0
    for part in parts:
        size = 1 + _VALUES_AT_ONCE // part.images[0].size
        for start in range(0, len(part.images), size):
            batch = part.images[start : start + size]
            yield slice(row, row + len(batch)), batch
            row += len(batch)


def _grey(colours: Array) -> Array:
    """Convert RGB values, along the last axis, to grey.

    This avoids a matrix product, because BLAS would round differently on each kind of CPU.
    """
    return np.asarray((colours * _LUMA_WEIGHTS).sum(axis=-1))


def _likely_range(low: float, high: float) -> str:
    """Suggest a value for the `pixel_range` hint."""
    if not 0 <= low < high:
        return f"[{low:g}, {high:g}]"
    if 511 < high < 2**16:  # probably a sensor of 10 to 16 bits: suggest its top level, as in 4095
        return str(2 ** int(high).bit_length() - 1)
    return f"{high:g}"
