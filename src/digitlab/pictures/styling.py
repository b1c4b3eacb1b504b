"""Making the ink of one symbol look like a model's training images.

A `Style` says how those look: their size, the symbol's box and centre, and its strokes' width.
"""

import numpy as np
import scipy
from PIL import Image

from digitlab.core.files import Array
from digitlab.data.dataset import as_type
from digitlab.data.style import VISIBLE, Style, centre_of_mass, cropped, stroke_width
from digitlab.pictures.pieces import Piece, padded, spread

_RINGING = 0.04  # of full ink. Resizing leaves so faint a halo, which binarizing would make solid
_SIDE = 56  # pixels. Strokes are changed at this size or more, which allows finer changes


def styled(digit: Piece, style: Style) -> Array:
    """Give one symbol the style's size, position and stroke width, as uint8 (height, width)."""
    ink = _resized_ink(digit, max(_SIDE, style.box))
    restroked = _with_stroke_of(style, ink)
    was_thinned = restroked.sum() < ink.sum()
    if was_thinned:  # the width of a short, fat stroke is underestimated at first
        restroked = _with_stroke_of(style, restroked)
    return as_type(style.paper + (style.ink - style.paper) * _fitted(restroked, style), np.uint8)


def bare_paper(style: Style) -> Array:
    """A blank image in the style."""
    return as_type(np.full(style.shape, style.paper), np.uint8)


def _resized_ink(digit: Piece, side: float) -> Array:
    """The digit's ink of 0..1, resized so that its longer side has about `side` pixels."""
    zoom = side / digit.size
    growth = max(0, round((2.5 / zoom - digit.stroke) / 2))  # or a fine line would fade away
    ink = spread(padded(digit.image(), growth + 1), growth)
    size = round(ink.shape[1] * zoom) + 1, round(ink.shape[0] * zoom) + 1
    ink = np.asarray(Image.fromarray(ink).resize(size, Image.Resampling.BICUBIC))
    return np.asarray((ink / min(1, ink.max())).clip(0, 1))


def _with_stroke_of(style: Style, ink: Array) -> Array:
    """Thicken or thin the strokes, if their width would be unusual in the training images."""
    ink = cropped(ink)
    size, width = max(ink.shape), stroke_width(ink)
    thin, thick = (min(stroke / style.box, 0.5) for stroke in style.stroke)
    if thin <= width / size <= thick:
        return ink
    # Adding `growth` on each side gives (width + 2 growth) / (size + 2 growth) = wanted.
    solid = ink > 0.5 * ink.max()
    wanted, width = (thin + thick) / 2, stroke_width(solid.astype(np.float32))
    growth = (wanted * size - width) / (2 - 2 * wanted)
    solid = padded(solid, int(max(growth, 0)) + 2)
    if growth > 0:
        return np.asarray((growth + 1 - scipy.ndimage.distance_transform_edt(~solid)).clip(0, 1))
    depth = scipy.ndimage.distance_transform_edt(solid)
    half_width = spread(depth, int(width / 2) + 1)  # of each stroke, so that thin ones stay
    thinned = (depth - np.minimum(-growth, 0.6 * half_width)).clip(0, 1)
    return np.asarray(thinned if thinned.max() > VISIBLE else ink)


def _fitted(ink: Array, style: Style) -> Array:
    """Shrink the digit to the style's box, with its centre of mass on the style's centre."""
    shape, ink = np.array(style.shape), cropped(ink)
    step = max(max(ink.shape) / style.box, *(ink.shape / shape))  # pixels of `ink` to one of ours
    window = shape * step
    corner = centre_of_mass(ink) + 0.5 - (np.array(style.centre) + 0.5) * step
    margin = int(max(0, *-corner, *(corner + window - ink.shape))) + 1
    top, left = corner + margin
    small = Image.fromarray(padded(ink.astype(np.float32), margin)).resize(
        style.shape[::-1], Image.Resampling.LANCZOS, (left, top, left + window[1], top + window[0])
    )
    fitted = np.asarray(small).clip(0, 1)
    return np.asarray(fitted * (fitted > _RINGING))
