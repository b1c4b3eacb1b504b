"""Telling ink from paper, whatever their colours and the light."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from digitlab.core.files import Array
from digitlab.data.style import border
from digitlab.pictures.pieces import numbered, padded, running, spread

_ICON_SIDE = 64  # a picture up to this size has no room for a table, a shadow or grain
_WIDEST_STROKE = 0.4  # of the picture's longer side: anything wider is a shadow
_FAINTEST_INK = 0.08  # the share of the paper's light that it takes away
_INK_COST = 9  # lower, and a sheet on a table is light ink; higher, and so are the holes of an 8


class Ink(NamedTuple):
    amount: Array  # the share of the paper's light that each pixel lacks
    floor: float  # up to here it may be the grain of paper and sensor


def dark_on_light(picture: Image.Image, dark: bool | None = None) -> Image.Image:
    """The picture in grey, inverted if its ink is lighter than its paper.

    `dark` says whether the ink is darker than the paper, if that is known.
    """
    grey = _clearest_channel(picture)
    if dark is None:
        dark = _has_dark_ink(_denoised(grey))
    return grey if dark else ImageOps.invert(grey)


def find_ink(picture: Image.Image) -> Ink:
    """Measure the ink of a grey picture against the light of the paper around each stroke."""
    grey = _denoised(picture)
    reach = _reach(grey)
    amount = _lack(grey, _paper(grey, reach))
    if max(grey.shape) > _ICON_SIDE and (closer := _pen_reach(amount)) < reach:
        amount = _lack(grey, _paper(grey, closer))
    level, floor = _bare_paper(amount, grey)
    amount = _with_cut_strokes(amount, grey, level + floor) - level
    return Ink(amount, max(floor, 0.12 * _darkest(amount)))


def _denoised(picture: Image.Image) -> Array:
    is_large = max(picture.size) > 2 * _ICON_SIDE
    return np.asarray(picture.filter(ImageFilter.BoxBlur(0.75)) if is_large else picture)


def _bare_paper(amount: Array, grey: Array) -> tuple[float, float]:
    """How much ink bare paper seems to have, and how much more its noise may give it."""
    if _is_sliver(grey):  # it has too little paper to measure
        return 0, 2 * _FAINTEST_INK
    step = 1 + max(grey.shape) // 100
    sample = np.sort(amount[::step, ::step], axis=None)
    low, usual = sample[[len(sample) // 20, len(sample) // 3]]  # about a deviation apart
    mottle = min(6 * float(usual - low), 1 if low else 0.25)  # in a tight crop `usual` may be ink
    faintest = _FAINTEST_INK / (2 if max(grey.shape) <= _ICON_SIDE else 1)  # shrinking pales ink
    return float(usual), max(faintest, mottle, _grain(grey[::step]))


def _clearest_channel(picture: Image.Image) -> Image.Image:
    """The picture in grey, or in a colour with far sharper edges: yellow ink shows only in blue."""
    if picture.mode == "F":
        return Image.fromarray(np.asarray(picture).round().clip(0, 255).astype(np.uint8))
    if picture.mode == "L":
        return picture

    def sharpness(band: Image.Image) -> float:
        values = np.asarray(band)
        steps = values[3::2, 3::2].astype(np.float32) - values[:-3:2, :-3:2]
        return float(np.square(np.square(steps)).sum())

    grey, best = picture.convert("L"), max(picture.split(), key=sharpness)
    return best if sharpness(best) > 3 * sharpness(grey) else grey


def _has_dark_ink(grey: Array) -> bool:
    if _is_sliver(grey):
        return bool(grey[:, grey.shape[1] // 2].mean() < grey[:, [0, -1]].mean())
    darker = grey < (int(grey.min()) + int(grey.max())) / 2
    if (dark := _fills_a_crop(darker)) != _fills_a_crop(~darker):
        return dark
    if max(grey.shape) <= _ICON_SIDE:  # the paper has most of the edge, and about half the area
        light = np.where(darker, -1, 1)
        edge = border(light).mean()
        if abs(edge) > 0.2 and light.mean() * np.sign(edge) > -0.2:
            return bool(edge > 0)
    else:  # lines stand out from their surroundings one way, and the edge of a sheet both ways
        around = Image.fromarray(grey).filter(ImageFilter.BoxBlur(max(grey.shape) // 16))
        detail = np.asarray(around)[::2] - grey[::2].astype(np.float32)
        cubes = detail * detail * detail
        if abs(skew := cubes.sum()) > 0.3 * np.abs(cubes).sum():
            return bool(skew > 0)
    return _misfit(grey) <= _misfit(255 - grey)


def _is_sliver(grey: Array) -> bool:
    """Whether the picture has the shape of a 1 that was cropped close."""
    return bool(3 * grey.shape[1] <= min(grey.shape[0], 3 * _ICON_SIDE))


def _fills_a_crop(mask: Array) -> bool:
    """Whether the mask is one figure that reaches every edge, and so cuts the rest into pieces."""
    reaches = all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
    if not reaches or border(mask).mean() > 0.62 or mask.mean() > 0.75:
        return False
    own, others = (np.bincount(numbered(each).ravel())[1:] for each in (mask, ~mask))
    return bool(own.max() > 0.95 * own.sum() and np.sum(others > 0.008 * mask.size) >= 3)


def _misfit(grey: Array) -> float:
    """Low if the ink is dark: no stroke is left on the paper, and little is taken for ink."""
    paper = _paper(grey, _reach(grey))
    ink, levels = paper - grey, paper.astype(np.int16)
    steps = sum(np.abs(np.diff(levels, axis=axis)).sum() for axis in (0, 1))
    return float(steps + _INK_COST * np.sum(ink * (ink > 25)) / max(grey.shape))


def _reach(grey: Array) -> int:
    return int(_WIDEST_STROKE * max(grey.shape) / 2) + 1


def _grain(rows: Array) -> float:
    """About six deviations of the noise, from the smallest steps between pixels."""
    steps = np.sort(np.abs(rows[:, 2:].astype(np.int16) - rows[:, :-2]), axis=None)
    calm = steps[: 2 * len(steps) // 5]
    return min(0.15, 16 * float(calm.sum()) / (1 + len(calm)) / max(128, float(rows.mean())))


def _darkest(amount: Array) -> float:
    """The level of the darkest ink, specks aside."""
    sample = amount[::2, ::2].ravel()
    rank = max(0, len(sample) - 1 - max(amount.shape) // 6)
    return float(np.partition(sample, rank)[rank])


def _pen_reach(amount: Array) -> int:
    """A reach that spans the widest dark stroke well, and no band of shadow."""
    dark, width = amount > 0.7 * _darkest(amount), 1
    while dark.any():
        step = 1 + width // 2
        dark, width = running(np.minimum, dark, step + 1), width + step
    return max(width + 1, max(amount.shape) // 60)


def _paper(grey: Array, reach: int, beyond: int | None = None) -> Array:
    """The image without its dark strokes. A closing fills what is narrow, and keeps shadows.

    Outside the picture its edge goes on, or there is paper of the level `beyond`.
    """
    wide = np.pad(grey, 2 * reach, "edge") if beyond is None else padded(grey, 2 * reach, beyond)
    return running(np.minimum, running(np.maximum, wide, 2 * reach + 1), 2 * reach + 1)


def _lack(grey: Array, paper: Array) -> Array:
    return np.asarray((paper - grey) / np.maximum(paper, 128).astype(np.float32))


def _with_cut_strokes(amount: Array, grey: Array, floor: float) -> Array:
    """Add the strokes along the edge of a tight crop, which were taken for a table or a shadow.

    Unlike those they are as dark as the ink, and a good part of what they hang on is ink.
    """
    lightest = int(grey.max())
    if lightest - int(border(grey).min()) < 0.6 * (lightest - int(grey.min())):
        return amount
    whole = _lack(grey, _paper(grey, 2 * _reach(grey), lightest))
    numbers = numbered(whole > max(floor, 0.68 * whole.max()))
    inside = numbers > 0
    known = np.bincount(numbers[inside], (amount * (amount > floor))[inside], 1)
    total = np.bincount(numbers[inside], whole[inside], 1)
    strokes = known > 0.2 * total
    if amount.max() < floor:  # a fat 1 is all there is, but a shadow would cover a corner
        strokes[total.argmax()] = whole.max() > 0.5
        strokes[numbers[[0, 0, -1, -1], [0, -1, 0, -1]]] = False
    strokes[total.argmax()] |= _is_sliver(grey)
    strokes[0] = False
    return np.where(spread(strokes[numbers] & (whole > amount + floor), 1), whole, amount)
