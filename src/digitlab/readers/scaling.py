"""Pixels of any type and scale become bytes where that is exact, and else floats of about 0..1."""

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import require_room

_ROUNDING = 0.13  # of a grey level: the most that k/255 is off when printed with three decimals
_OVERSHOOT = 0.25  # of the range: cubic resizing, as in ex3, goes a little past both ends
Scale = tuple[float, float]  # the values that become 0 and 1


def scale_of(low: float, high: float, hint: float | Scale | None) -> Scale:
    """For a source whose pixels run from `low` to `high`."""
    found = f"the pixels run from {low:g} to {high:g}"
    likely = f"{high:g}" if 0 <= low < high else f"[{low:g}, {high:g}]"
    remedy = f"Set pixel_range to {likely}, or to the [low, high] of their true scale."
    if hint is not None:
        scale = hint if isinstance(hint, tuple) else (0.0, hint)
        margin = _OVERSHOOT * abs(scale[1] - scale[0])
        if low < min(scale) - margin or high > max(scale) + margin:
            raise DigitlabError(f"{found}, beyond {scale[0]:g}..{scale[1]:g}. {remedy}")
        return scale
    if low >= -_OVERSHOOT and (0.5 < high <= 1 + _OVERSHOOT or low == high == 0):
        return 0, 1
    if low >= 0 and 128 <= high <= 255:
        return 0, 255
    raise DigitlabError(f"{found}, which is neither 0..1 nor 0..255. {remedy}")


def join(sources: list[Array], scale: Scale, dtype: type = np.uint8) -> Array:
    """All the images on one scale. They pass in small blocks, so floats take little room."""
    count, start = sum(map(len, sources)), 0
    require_room(count * sources[0][0].size * np.dtype(dtype).itemsize)
    images: Array = np.empty((count, *sources[0].shape[1:]), dtype)
    step = 1 + 2**19 // images[0].size
    for block in (each[i : i + step] for each in sources for i in range(0, len(each), step)):
        if not (block.dtype == dtype == np.uint8 and scale == (0, 255)):
            unit = (block - np.float64(scale[0])) / (scale[1] - scale[0])
            block = np.rint(255 * unit).clip(0, 255) if dtype is np.uint8 else unit
            if dtype is np.uint8 and np.abs(255 * unit - block).max() > _ROUNDING:
                return join(sources, scale, np.float32)
        images[start : start + len(block)] = block
        start += len(block)
    return images
