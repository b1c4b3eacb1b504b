"""Bringing pictures and other datasets' images to the style of a model's training images.

Training on photos, `also_train`, `also_test` and `predict` all use this code, so the same file
gives the same pixels in each. An image that has the style already is left as it is.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from digitlab.core.files import Array
from digitlab.data.dataset import as_type, unit_scale
from digitlab.data.style import Style, border, has_dark_ink, have_style
from digitlab.pictures.ink import SMALL_SIDE
from digitlab.pictures.strokes import Page, search
from digitlab.pictures.styling import bare_paper, styled
from digitlab.pictures.symbols import whole_symbol

WORKING_SIDE = 800  # a picture's shorter side needs no more pixels than this
_NEARLY_ALL = 0.9  # if this fraction of some images has a style, all are taken to have it


def are_photos(sample: Sequence[Image.Image]) -> bool:
    """Whether a sample of a folder's pictures looks like photos, and not like a finished dataset.

    Photos differ in size, are large, or have paper that is not clean white or black.
    """
    if len({picture.size for picture in sample}) > 1 or np.prod(sample[0].size) > 2**20:
        return True
    edges = np.array([border(resized(picture, None)) for picture in sample]) / 255
    papers = np.median(edges, axis=1)
    grain = np.median(np.abs(edges - papers[:, None]))
    is_clean = np.quantile(np.minimum(papers, 1 - papers), 0.75) < 0.1 and grain < 0.02
    # Small pictures with no paper to speak of are of things, not of writing.
    has_paper = grain < 0.03 and papers.min() > 0.33
    return not is_clean and bool(max(sample[0].size) > SMALL_SIDE or has_paper)


def resized(picture: Image.Image, shape: tuple[int, int] | None) -> Array:
    """The picture's grey levels of 0..255, resized to (height, width) if a shape is given."""
    picture = picture.convert("L") if picture.mode == "RGB" else picture
    return np.asarray(picture.resize(shape[::-1], Image.Resampling.HAMMING) if shape else picture)


def at_training_size(picture: Image.Image, style: Style) -> Array | None:
    """The picture as the training dataset would hold it, or None if its size is another."""
    if picture.size[::-1] not in (style.shape, style.resized_from):
        return None
    grey = resized(picture, style.shape)
    return grey if grey.dtype == np.uint8 else as_type(grey / 255, np.uint8)


def check_styles(images: Array, style: Style) -> tuple[Array, Array]:
    """Return a mask of the images that have the style, and the images, inverted where that helps.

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
    """Bring a dataset's images to this style. An image without ink becomes bare paper."""
    kept, plain = check_styles(images, style)
    if kept.all():
        return plain
    dark = has_dark_ink(unit_scale(images[:: 1 + len(images) // 200]))
    result = np.empty((len(images), *style.shape), np.uint8)
    for index, image in enumerate(plain):
        if kept[index]:
            result[index] = as_type(image, np.uint8)
        else:
            picture = Image.fromarray(as_type(image, np.uint8))
            whole = _one_symbol(picture, style, dark)
            result[index] = bare_paper(style) if whole is None else whole
    return result


def prepare_picture(picture: Image.Image, style: Style) -> Array | None:
    """A picture of one symbol as uint8 (height, width), or None if it is blank."""
    if (stored := at_training_size(picture, style)) is not None:
        [kept], [image] = check_styles(stored[None], style)
        if kept:
            return np.asarray(image)
    return _one_symbol(picture, style)


def page_of(searched: Iterable[Page]) -> Page:
    """Choose among a picture's resolutions: the lowest with large writing, or else the highest."""
    for page in searched:
        if page.has_large_writing:
            break
    return page


def _one_symbol(picture: Image.Image, style: Style, dark: bool | None = None) -> Array | None:
    """All the picture's writing as one image in the style, or None if it is blank."""
    symbol = whole_symbol(page_of(search(picture, dark)))
    return None if symbol is None else styled(symbol, style)
