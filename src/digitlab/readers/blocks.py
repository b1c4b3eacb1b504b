"""Pixels of any type and scale become bytes where that is exact, and else floats of about 0..1.

They travel in small blocks, so that a large source is never held as floats if bytes will do.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.readers.access import require_room

BLOCK_PIXELS = 2**19
LARGEST = np.float32(1e30)  # anything beyond might overflow while it is scaled
_ROUNDING = 0.13  # of a grey level: the most that k/255 is off when printed with three decimals
_OVERSHOOT = 0.25  # of the range: cubic resizing, as in ex3, goes a little past both ends


@dataclass
class Block:
    """Consecutive images, whose pixels in the source are `values / divisor`."""

    values: Array
    divisor: int = 1

    @classmethod
    def of(cls, values: Array) -> "Block":
        """The smallest form that holds these finite values."""
        if values.dtype == np.uint8:
            return cls(values)
        values = values.astype(np.float32)
        for divisor in (1, 255):
            if (levels := _as_bytes(values, divisor)) is not None:
                return cls(levels, divisor)
        return cls(values)


def blocks_of(images: Array, first: int = 0) -> Iterator[Block]:
    """Cut up an array of images, the first of which is number `first` in its file."""
    step = max(1, BLOCK_PIXELS // max(1, images[:1].size))
    for start in range(0, len(images), step):
        values = images[start : start + step]
        if values.dtype.kind == "f" and not (usable := np.abs(values) < LARGEST).all():
            raise DigitlabError(
                f"image {first + start + np.argwhere(~usable)[0, 0] + 1} has a pixel that is "
                f"{values[~usable][0]}. Correct or remove that image."
            )
        yield Block.of(values)


def extremes(blocks: list[Block]) -> tuple[float, float]:
    low = min(float(block.values.min()) / block.divisor for block in blocks)
    return low, max(float(block.values.max()) / block.divisor for block in blocks)


def scale_of(
    low: float, high: float, hint: float | tuple[float, float] | None
) -> tuple[float, float]:
    """The values that become 0 and 1, in a source whose pixels run from `low` to `high`."""
    found = f"the pixels run from {low:g} to {high:g}"
    remedy = "Set pixel_range to the value of full ink, or to [low, high]."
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


def join(
    blocks: list[Block], scale: tuple[float, float], shape: tuple[int, int], by_column: bool
) -> Array:
    """Upright images (n, height, width). The blocks are emptied on the way, to save memory."""
    for block in blocks:
        block.values = _rescaled(block, *scale)
    exact = all(block.values.dtype == np.uint8 for block in blocks)
    count = sum(len(block.values) for block in blocks)
    require_room(count * shape[0] * shape[1] * (1 if exact else 4))
    images = np.empty((count, *shape), np.uint8 if exact else np.float32)
    stored = images.transpose(0, 2, 1) if by_column else images
    start = 0
    for block in blocks:
        values, block.values = block.values.reshape(-1, *stored.shape[1:]), np.empty(0)
        fits = values.dtype == images.dtype
        stored[start : start + len(values)] = values if fits else values / np.float32(255)
        start += len(values)
    return images


def _rescaled(block: Block, zero: float, one: float) -> Array:
    if block.values.dtype == np.uint8 and (zero, one * block.divisor) == (0, 255):
        return block.values
    values = ((block.values / block.divisor - np.float64(zero)) / (one - zero)).astype(np.float32)
    levels = _as_bytes(values, 255)
    return values if levels is None else levels


def _as_bytes(values: Array, factor: int) -> Array | None:
    """`values * factor` as uint8, or None if that would lose something."""
    scaled = values * np.float32(factor)
    levels = np.rint(scaled).clip(0, 255)
    tolerance = _ROUNDING if factor == 255 else 1e-4
    return levels.astype(np.uint8) if np.abs(scaled - levels).max() <= tolerance else None
