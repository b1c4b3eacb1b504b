"""Making a photo, scan or drawing of one digit look like a model's training images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from digitlab.core.files import Array
from digitlab.data.dataset import unit_scale
from digitlab.data.style import (
    VISIBLE,
    Style,
    border,
    centre_of_mass,
    cropped,
    has_dark_ink,
    stroke_width,
)

WORKING_SIDE = 800  # larger pictures are shrunk to this: a pen's line still shows
_DIGIT_SIDE = 120  # smaller digits are enlarged to this, to change strokes by less than a pixel
_WIDEST_STROKE = 0.4  # of the picture's longer side: anything wider is a shadow
_FAINTEST_INK = 0.1  # the share of the paper's light that it takes away
_INK_COST = 9  # lower, and a sheet on a table is light ink; higher, and so are the holes of an 8
_SMALLEST_DIGIT = 0.03  # of the picture's longer side: anything smaller is a speck


def are_photos(sample: Sequence[Image.Image]) -> bool:
    """Whether a folder with these pictures needs preparing, or is a dataset as it stands."""
    if len({picture.size for picture in sample}) > 1 or np.prod(sample[0].size) > 2**20:
        return True
    papers = np.array([np.median(border(resized(picture, None))) for picture in sample])
    return bool(np.median(np.minimum(papers, 255 - papers)) > 25 and max(sample[0].size) > 64)


def resized(picture: Image.Image, shape: tuple[int, int] | None) -> Array:
    """The picture's grey levels, in 0..255."""
    picture = picture.convert("L") if picture.mode == "RGB" else picture
    return np.asarray(picture.resize(shape[::-1], Image.Resampling.HAMMING) if shape else picture)


def to_style(images: Array, style: Style) -> Array:
    """A Dataset's images in this style."""
    if images.shape[1:] == style.shape:
        return images
    blank = np.full(style.shape, round(255 * style.paper), np.uint8)
    pictures = map(Image.fromarray, 255 * unit_scale(images))
    prepared = (prepare_picture(picture, style) for picture in pictures)
    return np.array([blank if image is None else image for image in prepared])


def prepare_picture(picture: Image.Image, style: Style) -> Array | None:
    """The picture as uint8 (height, width), or None if it is blank."""
    if picture.size[::-1] == style.shape:
        grey = np.asarray(picture.convert("L") if picture.mode == "RGB" else picture, np.float32)
        grey = grey if has_dark_ink(grey) == style.dark_ink else 255 - grey
        if _is_drawing(grey / 255, style):
            return grey.round().astype(np.uint8)
    picture.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX, reducing_gap=None)
    digit = _digit(_ink(_clearest_channel(picture)))
    if digit is None:
        return None
    for _ in range(2):  # the width of a short, fat stroke is underestimated at first
        digit = _with_stroke_of(style, digit)
    ink = _fitted(digit, style)
    grey = (style.paper + (style.ink - style.paper) * ink).clip(0, 1)
    return np.round(255 * grey).astype(np.uint8)


def _is_drawing(grey: Array, style: Style) -> bool:
    """Whether there is more than noise or shading, on paper like that of the style."""
    contrast = abs(style.ink - style.paper)
    on_paper = np.quantile(np.abs(border(grey) - style.paper), 0.4) < 0.2 * contrast
    return bool(on_paper and np.ptp(grey) > VISIBLE * contrast)


def _clearest_channel(picture: Image.Image) -> Array:
    """The colour with the sharpest edges, in 0..1: yellow ink shows only in blue."""
    channels = [np.asarray(band, np.float32) / 255 for band in picture.split()]
    return max(channels, key=lambda c: np.square(np.square(c[3:, 3:] - c[:-3, :-3])).sum())


def _ink(grey: Array) -> Array:
    """How much of the paper's light each pixel lacks, whichever the ink's polarity."""
    if max(grey.shape) > _DIGIT_SIDE:
        grey = ndimage.gaussian_filter(grey, 0.8)  # the grain of paper and sensor
    readings = [(image, _paper(image)) for image in (grey, 1 - grey)]
    image, paper = min(readings, key=lambda reading: _misfit(*reading))
    return np.asarray((paper - image) / np.maximum(paper, 0.5))


def _paper(image: Array) -> Array:
    """The image without its dark strokes. A closing fills what is narrow, and keeps shadows."""
    reach = int(_WIDEST_STROKE * max(image.shape) / 2) + 1
    closed = ndimage.grey_closing(np.pad(image, reach, mode="edge"), size=2 * reach + 1)
    return np.asarray(closed[reach:-reach, reach:-reach])


def _misfit(image: Array, paper: Array) -> float:
    """Low for the right polarity: no stroke is left on the paper, and little is taken for ink."""
    ink = paper - image
    steps = sum(np.abs(np.diff(paper, axis=axis)).sum() for axis in (0, 1))
    return float(steps + _INK_COST * ink[ink > _FAINTEST_INK].sum() / max(image.shape))


def _digit(ink: Array) -> Array | None:
    """The ink of the digit alone, scaled so that a full stroke is 1."""
    low, usual = np.quantile(ink, [0.05, 0.35])  # both are paper, and about one deviation apart
    ink = ink - usual
    floor = max(_FAINTEST_INK, 6 * (usual - low))
    pieces, starts, stops = _pieces(ink > floor)
    large = (stops - starts).max(axis=1) >= max(4, _SMALLEST_DIGIT * max(ink.shape))
    darkest = ink[np.isin(pieces, np.flatnonzero(large) + 1)].max(initial=0)  # specks aside
    if darkest < 1.25 * floor:
        return None
    # Ruled lines run off the picture, and are fainter than the pen.
    masks = (_main_strokes(ink, ink > max(floor, share * darkest)) for share in (0.25, 0.4, 0.6))
    strokes = next(masks)
    if border(strokes).any():
        strokes = next((mask for mask in masks if not border(mask).any()), strokes)
    size = max(cropped(strokes).shape)
    with_soft_edges = ndimage.maximum_filter(strokes, 2 * (size // 30) + 3)
    return np.asarray((ink * with_soft_edges / np.quantile(ink[strokes], 0.85)).clip(0, 1))


def _pieces(mask: Array) -> tuple[Array, Array, Array]:
    """The connected pieces, numbered from 1, and the (row, column) where each starts and stops."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    boxes = [(r.start, c.start, r.stop, c.stop) for r, c in ndimage.find_objects(pieces)]
    corners = np.array(boxes).reshape(-1, 4)
    return pieces, corners[:, :2], corners[:, 2:]


def _main_strokes(ink: Array, mask: Array) -> Array:
    """The mask of the heaviest piece and of those that belong to it."""
    pieces, starts, stops = _pieces(mask)
    masses = np.bincount(pieces.ravel(), ink.ravel())[1:]
    shares = masses / masses.max()
    kept = shares == 1
    while True:
        start, stop = starts[kept].min(axis=0), stops[kept].max(axis=0)
        gaps = np.maximum(starts - stop, start - stops).max(axis=1) / (stop - start).max()
        # The heavier a piece, the further off it may lie: the bar of a 5, but not a speck.
        belongs = kept | ((shares > 0.03) & (gaps < np.minimum(2 * shares, 0.6)))
        if (belongs == kept).all():
            return np.isin(pieces, np.flatnonzero(kept) + 1)
        kept = belongs


def _with_stroke_of(style: Style, ink: Array) -> Array:
    """Thicken or thin the strokes, if their width would be unusual in the training images."""
    ink = cropped(ink, margin=2)
    if (zoom := _DIGIT_SIDE / max(ink.shape)) > 1:
        ink = ndimage.zoom(ink, zoom, order=3, mode="grid-constant", grid_mode=True).clip(0, 1)
        ink /= ink.max()
    solid = ink > VISIBLE
    size, width = max(cropped(ink).shape), stroke_width(ink)
    thin, thick = (min(stroke / style.box, 0.5) for stroke in style.stroke)
    if thin <= width / size <= thick:
        return ink
    # Adding `growth` on each side gives (width + 2 growth) / (size + 2 growth) = wanted.
    wanted, width = (thin + thick) / 2, stroke_width(solid.astype(float))
    growth = (wanted * size - width) / (2 - 2 * wanted)
    solid = np.pad(solid, int(max(growth, 0)) + 1)
    if growth > 0:
        return np.asarray(ndimage.distance_transform_edt(~solid) <= growth, np.float32)
    depth = ndimage.distance_transform_edt(solid)
    spine = ndimage.maximum_filter(depth, int(width) + 1)  # thin parts must not vanish
    return np.asarray(depth > np.minimum(-growth, 0.7 * spine), np.float32)


def _fitted(ink: Array, style: Style) -> Array:
    """Shrink the digit to the style's box, with its centre of mass on the style's centre."""
    shape, extent = np.array(style.shape), np.array(cropped(ink).shape)
    step = max(extent.max() / style.box, *(extent / shape))  # pixels of `ink` to one of the result
    window = shape * step
    canvas = cropped(ink, margin=int(window.max()) + 1)
    top, left = np.maximum(centre_of_mass(canvas) + 0.5 - (np.array(style.centre) + 0.5) * step, 0)
    box = (left, top, left + window[1], top + window[0])
    small = Image.fromarray(canvas.astype(np.float32)).resize(
        style.shape[::-1], Image.Resampling.LANCZOS, box
    )
    return np.asarray(small).clip(0, 1)
