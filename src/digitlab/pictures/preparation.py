"""The one preparation of images, for training, scoring and predicting alike."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from digitlab.core.files import Array
from digitlab.data.dataset import as_type, unit_scale
from digitlab.data.style import Style, border, has_dark_ink, have_style
from digitlab.pictures.ink import find_ink
from digitlab.pictures.layout import Layout, lay_out
from digitlab.pictures.pieces import Piece, joined
from digitlab.pictures.ruling import without_ruling
from digitlab.pictures.styling import bare_paper, styled
from digitlab.pictures.touching import digits_of, is_legible

WORKING_SIDE = 800  # a picture's shorter side needs no more pixels than this
_AREAS = 250_000, 4_000_000  # a picture is searched at the second only if its writing is small
_SMALL_WRITING = 28  # pixels
_NEARLY_ALL = 0.9

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the picture


class Digit(NamedTuple):
    image: Array  # in the style
    box: Box = (0, 0, 1, 1)
    line: int = 0
    legible: bool = True


class Writing(NamedTuple):
    digits: list[Digit]  # in reading order
    strays: list[Box]  # other marks
    whole: Array | None  # all the digits as one symbol, which is what training takes


def are_photos(sample: Sequence[Image.Image]) -> bool:
    """Whether a folder with these pictures needs preparing, or is a dataset as it stands."""
    if len({picture.size for picture in sample}) > 1 or np.prod(sample[0].size) > 2**20:
        return True
    edges = np.array([border(resized(picture, None)) for picture in sample]) / 255
    papers = np.median(edges, axis=1)
    grain = np.median(np.abs(edges - papers[:, None]))
    is_clean = np.quantile(np.minimum(papers, 1 - papers), 0.75) < 0.1 and grain < 0.02
    # Small pictures with no paper to speak of are of things, not of writing.
    return not is_clean and bool(max(sample[0].size) > 64 or grain < 0.03 < papers.min() - 0.3)


def resized(picture: Image.Image, shape: tuple[int, int] | None) -> Array:
    """The picture's grey levels, in 0..255."""
    picture = picture.convert("L") if picture.mode == "RGB" else picture
    return np.asarray(picture.resize(shape[::-1], Image.Resampling.HAMMING) if shape else picture)


def as_stored(picture: Image.Image, style: Style) -> Array | None:
    """The picture as a dataset would hold it, if it has the size of the style's own."""
    if picture.size[::-1] not in (style.shape, style.resized_from):
        return None
    grey = resized(picture, style.shape)
    return grey if grey.dtype == np.uint8 else as_type(grey / 255, np.uint8)


def keep_styled(images: Array, style: Style) -> tuple[Array, Array]:
    """Which images have the style, if need be once inverted, and the images with that done.

    Every dataset has a few odd images, so if nearly all have the style, all are taken to.
    """
    if images.shape[1:] != style.shape:
        return np.zeros(len(images), bool), images
    if (plain := have_style(images, style)).mean() >= _NEARLY_ALL:
        return np.ones(len(images), bool), images
    opposite = (255 if images.dtype == np.uint8 else 1) - images
    if (inverted := have_style(opposite, style)).mean() >= _NEARLY_ALL:
        return np.ones(len(images), bool), opposite
    return plain | inverted, np.where((inverted & ~plain)[:, None, None], opposite, images)


def to_style(images: Array, style: Style) -> Array:
    """A Dataset's images in this style. One without ink becomes bare paper."""
    kept, plain = keep_styled(images, style)
    if kept.all():
        return plain
    dark = has_dark_ink(unit_scale(images[:: 1 + len(images) // 200]))
    result = np.empty((len(images), *style.shape), np.uint8)
    for index, image in enumerate(plain):
        if kept[index]:
            result[index] = as_type(image, np.uint8)
        else:
            picture = Image.fromarray(as_type(image, np.uint8))
            whole = find_writing(picture, style, dark=dark).whole
            result[index] = bare_paper(style) if whole is None else whole
    return result


def prepare_picture(picture: Image.Image, style: Style) -> Array | None:
    """A picture of one symbol as uint8 (height, width), or None if it is blank."""
    if (stored := as_stored(picture, style)) is not None:
        [kept], [image] = keep_styled(stored[None], style)
        if kept:
            return np.asarray(image)
    return find_writing(picture, style).whole


def find_writing(
    picture: Image.Image,
    style: Style,
    sureness: Callable[[Array], Array] | None = None,
    dark: bool | None = None,
) -> Writing:
    """The digits in a picture. Without a model's `sureness` of images, it holds one symbol."""
    (lines, strays), (width, height) = _search(picture, dark)

    def box(piece: Piece) -> Box:
        return piece.left / width, piece.top / height, piece.right / width, piece.bottom / height

    if not lines:
        return Writing([], list(map(box, strays)), None)
    figures = [figure for line in lines for figure in line]
    symbol = joined(figures)
    image_of = cache(partial(styled, style=style))
    whole = image_of(symbol)

    def judge(pieces: list[Piece]) -> Array:
        assert sureness
        return sureness(np.array(list(map(image_of, pieces))))

    if sureness is None:
        return Writing([Digit(whole, box(symbol))], list(map(box, strays)), whole)
    digits = [
        Digit(
            whole if len(piece) == len(symbol) else image_of(piece),
            box(piece),
            number,
            is_legible(piece),
        )
        for number, line in enumerate(lines)
        for piece in digits_of(line, judge)
    ]
    return Writing(digits, list(map(box, strays)), whole)


def _search(picture: Image.Image, dark: bool | None) -> tuple[Layout, tuple[int, int]]:
    """The layout, and the size of the picture in which it was found."""
    for area in _AREAS:
        factor = int(np.ceil(np.sqrt(picture.width * picture.height / area)))
        small = picture.reduce(factor) if factor > 1 else picture
        layout = lay_out(*without_ruling(find_ink(small, dark)))
        heights = [figure.height for line in layout.lines for figure in line]
        if factor == 1 or (heights and np.median(heights) >= _SMALL_WRITING):
            break
    return layout, small.size
