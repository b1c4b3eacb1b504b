"""Reading the numbers in one picture: `digitlab.read`."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from digitlab.core.errors import DigitlabError
from digitlab.data.style import has_dark_ink
from digitlab.ocr.layout import FoundLine, find_lines, outside_symbols, read_closely, unread
from digitlab.ocr.parallel import one_blas_thread
from digitlab.ocr.recognizer import NOT_A_DIGIT, load_weights
from digitlab.ocr.transcript import PixelBox, ReadSymbol, Transcript
from digitlab.pictures.pieces import Box, Piece
from digitlab.pictures.preparation import WORKING_SIDE
from digitlab.pictures.strokes import Page, search
from digitlab.readers.picture_file import as_viewed, full_size, open_picture

# What the probability is multiplied by if any ink was left unread, as a `?` or outside the text.
# It is below 0.9, so such an answer is never sure.
UNREAD_INK = 0.8
_FEW_SPECKS = 2  # more unread specks than this, at the low resolution, may be small writing


class ReadPage(NamedTuple):
    """The reader's findings, in the pixels of the page that it read."""

    pages: list[Page]  # the picture at each resolution that was searched. The last one was read
    lines: list[FoundLine]
    unread: list[Piece]

    @property
    def page(self) -> Page:
        return self.pages[-1]

    @property
    def labels(self) -> list[str]:
        return [symbol.label for line in self.lines for symbol in line.symbols]

    @property
    def writing_height(self) -> float:
        """The height of the tallest symbol as a fraction of the page's, or 0 if there is none."""
        heights = (symbol.height for line in self.lines for symbol in line.symbols)
        return max(heights, default=0) / self.page.grey.height

    @property
    def unread_factor(self) -> float:
        """What the answer's probability is multiplied by: less than 1 if any ink is unread."""
        return UNREAD_INK if self.unread or NOT_A_DIGIT in self.labels else 1

    @property
    def probability(self) -> float:
        """The probability that every symbol is right, and that no other symbol was missed."""
        detections = [detection for line in self.lines for detection in line.detections]
        return self.unread_factor * math.prod(each.probability for each in detections)

    def transcript(self, size: tuple[int, int]) -> Transcript:
        """The findings in the pixels of a picture of this width and height."""
        written = [line.symbols for line in self.lines if line.symbols]
        digits = tuple(
            ReadSymbol(each.label, each.probability, in_pixels(each.box, self.page, size), number)
            for number, symbols in enumerate(written)
            for each in symbols
        )
        unread_boxes = tuple(in_pixels(stroke.box, self.page, size) for stroke in self.unread)
        return Transcript(digits, self.probability, unread_boxes)


def read(picture: str | os.PathLike[str] | Image.Image | Any) -> Transcript:
    """Read the handwritten numbers in a picture, which is a path, a Pillow image or an array.

    An array is (height, width) for grey, or (height, width, 3 or 4) for RGB or RGBA.
    """
    if isinstance(picture, str | os.PathLike):
        viewed = open_picture(Path(picture).expanduser(), WORKING_SIDE)
    else:
        viewed = as_viewed(picture if isinstance(picture, Image.Image) else _from_array(picture))
    return read_page(viewed).transcript(full_size(viewed))


@one_blas_thread()
def read_page(picture: Image.Image) -> ReadPage:
    """Read a picture, and read it again inverted if ink and paper seem to have been mixed up.

    The result's coordinates are those of the reduced picture that was searched.
    """
    found = _read_as(picture, dark=None)
    if found.labels and not found.page.strokes and not has_dark_ink(np.asarray(found.page.grey)):
        # Without strokes the rules could only guess, and took the picture's edge for the ink.
        return _read_as(picture, dark=not found.page.has_dark_ink)
    if found.labels == [NOT_A_DIGIT]:
        # A sheet on a dark table may have been taken for one blot of light ink. Its writing is then
        # far smaller than that blot, unlike the rim of a real blot, which can pass for a 0.
        inverted = _read_as(picture, dark=not found.page.has_dark_ink)
        if 0 < inverted.writing_height < found.writing_height / 2:
            return inverted
    return found


def _read_as(picture: Image.Image, dark: bool | None) -> ReadPage:
    """Find and read the lines, at a higher resolution if there may be small writing.

    `dark` says whether the ink is darker than the paper. If it is None, rules decide that.
    """
    weights, pages = load_weights(), []
    for page in search(picture, dark):
        pages.append(page)
        if page.is_final or page.has_large_writing:
            lines = find_lines(page, weights)
            specks = [
                stroke for stroke in outside_symbols(page.strokes, lines) if stroke.height > 2
            ]
            if any(line.tall_symbols for line in lines) and len(specks) <= _FEW_SPECKS:
                break
    lines = read_closely(page, lines, weights)
    inner = [stroke for stroke in page.strokes if not stroke.touches_edge(page.ink.shape)]
    return ReadPage(pages, lines, unread(inner + page.set_aside, lines))


def in_pixels(box: Box, page: Page, size: tuple[int, int]) -> PixelBox:
    """A box on a page, in whole pixels of the picture that the page was reduced from."""
    scaled = np.reshape(box, (2, 2)) * np.divide(size, page.grey.size)
    left, top = np.floor(scaled[0]).clip(0, np.subtract(size, 1)).astype(int).tolist()
    right, bottom = np.ceil(scaled[1]).clip(1, size).astype(int).tolist()
    return left, top, right, bottom


def _from_array(values: Any) -> Image.Image:
    """Turn an array into a Pillow image.

    Its values may run from 0 to 1 or from 0 to 255. A grey image may also have up to 16 bits.
    """
    array = np.asarray(values)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    if not (array.ndim == 2 or is_colour) or not array.size or array.dtype.kind not in "buif":
        raise DigitlabError(
            "a picture must be a path, a Pillow image, or numbers of (height, width) or "
            f"(height, width, 3 or 4). This is {array.dtype} of {array.shape}."
        )
    if not 0 <= array.min() <= array.max() <= (255 if is_colour else 65535):
        raise DigitlabError(
            f"a picture's values must be of 0..1 or 0..255. These run from {array.min():g} to "
            f"{array.max():g}."
        )
    if array.max() > 255:
        return Image.fromarray(array.astype(np.float32))
    return Image.fromarray(np.rint(array * (255.0 if array.max() <= 1 else 1)).astype(np.uint8))
