"""The design matrix X of a linear model, a column of ones first, and its two products.

X is kept twice, cut into strips each way, so that both products read it in order and no lane is
wasted however few classes there are. Bytes stay bytes, and `scale` turns them into pixel values.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inner
from digitlab.models.kernels.lanes import WIDE
from digitlab.models.kernels.pixels import NO_THRESHOLD, Pixels, as_floats, source, take
from digitlab.models.kernels.products import aligned_zeros, product, round_up
from digitlab.models.kernels.team import Member, my_rows, my_share

_ROWS_AT_ONCE = 8 * WIDE


class Design(NamedTuple):
    by_pixel: Array  # (strip of samples, column, sample in the strip)
    by_sample: Array  # (strip of columns, sample, column in the strip)
    scale: float


def design_of(pixels: Pixels) -> Design:
    matrix, binary = source(pixels), pixels.threshold > NO_THRESHOLD
    kind, one = (np.uint8, 1.0) if binary else (matrix.dtype, pixels.full)
    samples, columns = round_up(len(pixels.rows), WIDE), 1 + matrix.shape[1]
    strips = round_up(columns, WIDE) // WIDE
    by_pixel = aligned_zeros(samples // WIDE, columns, WIDE, dtype=kind)
    by_sample = aligned_zeros(strips, samples, WIDE, dtype=kind)
    for first in range(0, samples, _ROWS_AT_ONCE):
        part = take(pixels, slice(first, first + _ROWS_AT_ONCE))
        block = np.zeros((round_up(len(part.rows), WIDE), strips * WIDE), kind)
        block[: len(part.rows), 0] = one
        block[: len(part.rows), 1:columns] = as_floats(part) if binary else matrix[part.rows]
        last = first + len(block)
        by_sample[:, first:last] = block.reshape(len(block), strips, WIDE).swapaxes(0, 1)
        groups = block[:, :columns].reshape(-1, WIDE, columns)
        by_pixel[first // WIDE : last // WIDE] = groups.swapaxes(1, 2)
    return Design(by_pixel, by_sample, 1 / one)


@inner
def my_samples(member: Member, design: Design) -> tuple[int, int]:
    first, last = my_share(member, len(design.by_pixel))
    return first * WIDE, last * WIDE


@inner
def times_transposed(member: Member, weights: Array, design: Design, out: Array) -> None:
    """out = weights @ X.T / scale, for `my_samples`."""
    first, last = my_samples(member, design)
    left = weights[:, : design.by_pixel.shape[1]]
    for at in range(first, last, WIDE):
        product(left, design.by_pixel[at // WIDE, :, :WIDE], out[:, at : at + WIDE])


@inner
def times(member: Member, errors: Array, design: Design, out: Array) -> None:
    """out = errors @ X / scale, for this member's share of out."""
    strips, columns = len(design.by_sample), design.by_pixel.shape[1]
    for strip in range(strips):
        low, high = my_rows(member, strip, strips, len(out))
        at = strip * WIDE
        width = min(WIDE, (columns - at + 15) // 16 * 16)
        right = design.by_sample[strip, :, :width]
        product(errors[low:high, :], right, out[low:high, at : at + width])
