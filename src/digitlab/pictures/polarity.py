"""Making a colour picture grey, and telling whether its ink is darker or lighter than its paper.

The hard part is to tell chalk on a board from pen on paper in a tight crop, where the ink may cover
more of the picture than the paper does.
"""

import numpy as np
from PIL import Image, ImageFilter

from digitlab.core.files import Array
from digitlab.data.style import border
from digitlab.pictures.ink import SMALL_SIDE, bare_paper_of, denoised, is_sliver, widest_reach
from digitlab.pictures.pieces import numbered

_SHARPER_COLOUR = 3  # a colour channel replaces grey only if its edges are this many times as sharp
# The weight of the amount of ink in `_cost_of_dark_ink`. With a lower weight, a white sheet on a
# dark table is taken for light ink. With a higher one, the holes of an 8 are.
_INK_COST = 9


def clearest_channel(picture: Image.Image) -> Image.Image:
    """Make the picture grey, or take one colour channel if that has far sharper edges.

    Yellow ink on white paper, for example, shows only in the blue channel.
    """
    if picture.mode == "F":
        return Image.fromarray(np.asarray(picture).round().clip(0, 255).astype(np.uint8))
    if picture.mode == "L":
        return picture

    def sharpness(channel: Image.Image) -> float:
        """The sum of the fourth powers of the steps between nearby pixels."""
        values = np.asarray(channel)
        steps = values[3::2, 3::2].astype(np.float32) - values[:-3:2, :-3:2]
        return float(np.square(np.square(steps)).sum())

    grey, sharpest = picture.convert("L"), max(picture.split(), key=sharpness)
    return sharpest if sharpness(sharpest) > _SHARPER_COLOUR * sharpness(grey) else grey


def has_dark_strokes(picture: Image.Image) -> bool:
    """Whether the ink is darker than the paper, by the first of several tests that is clear."""
    grey = denoised(picture)
    if is_sliver(grey):
        return bool(grey[:, grey.shape[1] // 2].mean() < grey[:, [0, -1]].mean())
    darker = grey < (int(grey.min()) + int(grey.max())) / 2
    dark_fills_it, light_fills_it = _fills_a_crop(darker), _fills_a_crop(~darker)
    if dark_fills_it != light_fills_it:
        return dark_fills_it
    if max(grey.shape) <= SMALL_SIDE:  # the paper has most of the edge, and about half the area
        lightness = np.where(darker, -1, 1)
        edge = border(lightness).mean()
        if abs(edge) > 0.2 and lightness.mean() * np.sign(edge) > -0.2:
            return bool(edge > 0)
    else:  # strokes differ from their surroundings in one direction, and a sheet's edge in both
        surroundings = Image.fromarray(grey).filter(ImageFilter.BoxBlur(max(grey.shape) // 16))
        differences = np.asarray(surroundings)[::2] - grey[::2].astype(np.float32)
        cubes = differences * differences * differences
        skew = cubes.sum()
        if abs(skew) > 0.3 * np.abs(cubes).sum():
            return bool(skew > 0)
    return _cost_of_dark_ink(grey) <= _cost_of_dark_ink(255 - grey)


def _fills_a_crop(mask: Array) -> bool:
    """Whether the mask looks like one symbol in a tight crop.

    Such a symbol is one connected figure that reaches all four edges of the picture, and so cuts
    the paper into several pieces.
    """
    reaches_all = all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    if not reaches_all or border(mask).mean() > 0.62 or mask.mean() > 0.75:
        return False
    own_areas, other_areas = (np.bincount(numbered(each).ravel())[1:] for each in (mask, ~mask))
    is_one_figure = own_areas.max() > 0.95 * own_areas.sum()
    return bool(is_one_figure and np.sum(other_areas > 0.008 * mask.size) >= 3)


def _cost_of_dark_ink(grey: Array) -> float:
    """Measure how badly the assumption of dark ink fits the picture. Lower is better.

    The dark strokes are removed. If the assumption is right, the paper that remains has few edges,
    and little ink was removed. The cost is a weighted sum of those two amounts.
    """
    paper = bare_paper_of(grey, widest_reach(grey))
    ink, levels = paper - grey, paper.astype(np.int16)
    edges = sum(np.abs(np.diff(levels, axis=axis)).sum() for axis in (0, 1))
    return float(edges + _INK_COST * np.sum(ink * (ink > 25)) / max(grey.shape))
