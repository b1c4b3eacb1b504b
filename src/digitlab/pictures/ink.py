"""Measuring how much ink each pixel of a picture has, however unevenly its paper is lit.

A morphological closing removes the dark strokes and leaves the paper, with its shading and its
shadows. A pixel's ink is the fraction of that paper's light which it lacks.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from digitlab.core.files import Array
from digitlab.data.style import border
from digitlab.pictures.pieces import numbered, running, spread

SMALL_SIDE = 64  # pixels. A picture up to this size has no room for a table, a shadow or grain
_WIDEST_STROKE = 0.4  # of the picture's longer side: anything wider is a shadow
_FAINTEST_INK = 0.08  # the fraction of the paper's light that it takes away


class Ink(NamedTuple):
    amount: Array  # the fraction of the paper's light that each pixel lacks
    floor: float  # an amount up to this may be the grain of the paper or the sensor


def find_ink(picture: Image.Image) -> Ink:
    """Measure the ink of a grey picture that has dark ink on light paper."""
    grey = denoised(picture)
    reach = widest_reach(grey)
    amount = _light_lacking(grey, bare_paper_of(grey, reach))
    if max(grey.shape) > SMALL_SIDE:  # now that the pen is known, narrow shadows can go too
        pen_reach = _pen_reach(amount)
        if pen_reach < reach:
            amount = _light_lacking(grey, bare_paper_of(grey, pen_reach))
    paper_level, noise = _paper_level_and_noise(amount, grey)
    amount = _with_cut_strokes(amount, grey, paper_level + noise) - paper_level
    return Ink(amount, max(noise, 0.12 * _darkest(amount)))


def denoised(picture: Image.Image) -> Array:
    """The grey levels, slightly blurred unless the picture is too small for that."""
    is_large = max(picture.size) > 2 * SMALL_SIDE
    return np.asarray(picture.filter(ImageFilter.BoxBlur(0.75)) if is_large else picture)


def is_sliver(grey: Array) -> bool:
    """Whether the picture is as narrow as a 1 that was cropped close."""
    return bool(3 * grey.shape[1] <= min(grey.shape[0], 3 * SMALL_SIDE))


def widest_reach(grey: Array) -> int:
    """Half the width, in pixels, of the widest stroke that the picture may have."""
    return int(_WIDEST_STROKE * max(grey.shape) / 2) + 1


def bare_paper_of(grey: Array, reach: int, beyond: int | None = None) -> Array:
    """Remove the dark strokes of up to twice `reach` in width, by a morphological closing.

    Wider dark areas, such as shadows, stay. The picture is padded with the grey level `beyond`, or
    by default with its own edge.
    """
    down, across = (min(reach, side) for side in grey.shape)  # reaching further changes nothing
    margins = [(2 * down, 2 * down), (2 * across, 2 * across)]
    wide = (
        np.pad(grey, margins, "edge")
        if beyond is None
        else np.pad(grey, margins, constant_values=beyond)
    )
    window = 2 * down + 1, 2 * across + 1
    return running(np.minimum, running(np.maximum, wide, *window), *window)


def _light_lacking(grey: Array, paper: Array) -> Array:
    """The fraction of the paper's light that each pixel lacks. Dark paper counts as mid-grey."""
    return np.asarray((paper - grey) / np.maximum(paper, 128).astype(np.float32))


def _paper_level_and_noise(amount: Array, grey: Array) -> tuple[float, float]:
    """Estimate how much ink the bare paper seems to have, and how much its noise may add.

    Most pixels are paper, so both figures come from the low quantiles of `amount`.
    """
    if is_sliver(grey):  # it has too little paper to measure
        return 0, 2 * _FAINTEST_INK
    step = 1 + max(grey.shape) // 100
    sample = np.sort(amount[::step, ::step], axis=None)
    low, usual = sample[[len(sample) // 20, len(sample) // 3]]  # about a deviation apart
    mottle = min(6 * float(usual - low), 1 if low else 0.25)  # in a tight crop `usual` may be ink
    faintest = _FAINTEST_INK / (2 if max(grey.shape) <= SMALL_SIDE else 1)  # shrinking pales ink
    return float(usual), max(faintest, mottle, _grain(grey[::step]))


def _grain(rows: Array) -> float:
    """About six standard deviations of the pixels' noise, as a fraction of the paper's light."""
    steps = np.sort(np.abs(rows[:, 2:].astype(np.int16) - rows[:, :-2]), axis=None)
    smallest = steps[: 2 * len(steps) // 5]  # the larger ones may be the edges of strokes
    mean_step = float(smallest.sum()) / (1 + len(smallest))
    return min(0.15, 16 * mean_step / max(128, float(rows.mean())))


def _darkest(amount: Array) -> float:
    """The amount of the darkest ink. The very darkest pixels are ignored, as they may be specks."""
    sample = amount[::2, ::2].ravel()
    rank = max(0, len(sample) - 1 - max(amount.shape) // 6)
    return float(np.partition(sample, rank)[rank])


def _pen_reach(amount: Array) -> int:
    """The width of the widest dark stroke, found by eroding the strokes until none is left."""
    dark, width = amount > 0.7 * _darkest(amount), 1
    while dark.any():
        step = 1 + width // 2
        dark, width = running(np.minimum, dark, step + 1, step + 1), width + step
    return max(width + 1, max(amount.shape) // 60)


def _with_cut_strokes(amount: Array, grey: Array, floor: float) -> Array:
    """Add to `amount` the strokes that lie along the edge of a tight crop.

    A dark area at the picture's edge is at first taken for a table or a shadow, and so has no ink.
    It is a stroke after all if it is as dark as the pen, and if a good part of the connected area
    that it belongs to is already known to be ink.
    """
    lightest = int(grey.max())
    if lightest - int(border(grey).min()) < 0.6 * (lightest - int(grey.min())):
        return amount  # nothing along the edge is nearly as dark as the ink
    # This is the ink that there would be if clean paper lay all around the picture.
    framed = _light_lacking(grey, bare_paper_of(grey, 2 * widest_reach(grey), lightest))
    pieces = numbered(framed > max(floor, 0.68 * framed.max()))
    inked = pieces > 0
    known_ink = np.bincount(pieces[inked], (amount * (amount > floor))[inked], 1)
    total_ink = np.bincount(pieces[inked], framed[inked], 1)
    is_stroke, heaviest = known_ink > 0.2 * total_ink, total_ink.argmax()
    if amount.max() < floor:  # a fat 1 may be all there is, but a shadow would cover a corner
        is_stroke[heaviest] = framed.max() > 0.5
        is_stroke[pieces[[0, 0, -1, -1], [0, -1, 0, -1]]] = False
    is_stroke[heaviest] |= is_sliver(grey)
    is_stroke[0] = False  # piece 0 is the paper
    return np.where(spread(is_stroke[pieces] & (framed > amount + floor), 1), framed, amount)
