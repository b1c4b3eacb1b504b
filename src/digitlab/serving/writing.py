"""Finding the symbols in a picture for `digitlab predict`, and preparing each for the model.

A model of digits gets those that the packaged reader finds. The reader knows no other symbols, so
any other model gets what gaps separate, or else the whole picture as one symbol.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from digitlab.core.files import Array
from digitlab.data.style import Style
from digitlab.ocr.reading import UNREAD_INK, in_pixels, read_page
from digitlab.ocr.recognizer import CLASSES, DIGITS, MARKS, NOT_A_DIGIT
from digitlab.ocr.transcript import ReadSymbol, Transcript
from digitlab.pictures.pieces import Box, Piece
from digitlab.pictures.preparation import page_of, prepare_picture
from digitlab.pictures.strokes import Page, search
from digitlab.pictures.styling import bare_paper, styled
from digitlab.pictures.symbols import separate_symbols, symbol_in, whole_symbol
from digitlab.readers.picture_file import full_size

_DIGIT_COLUMNS = [CLASSES.index(digit) for digit in DIGITS]
_SAME_PLACE = 0.3  # of a symbol's size: how far the edges of two boxes around it may differ


class Writing(NamedTuple):
    """A picture's symbols, before the model has named them.

    The transcript's labels are empty but for `?`, and its probability is that these are all the
    picture's symbols and nothing else.
    """

    transcript: Transcript
    images: list[Array]  # one for each of the transcript's digits, in the model's style
    whole: Array  # all the ink as one symbol, which is what training would take

    @property
    def has_non_digit(self) -> bool:
        return any(digit.label == NOT_A_DIGIT for digit in self.transcript.digits)

    def named(self, labels: Sequence[object], probabilities: Sequence[float]) -> Transcript:
        """The transcript, with a model's label and its probability for each image."""
        triples = zip(self.transcript.digits, labels, probabilities, strict=True)
        digits = tuple(
            digit._replace(label=digit.label or str(label), probability=probability)
            for digit, label, probability in triples
        )
        probability = self.transcript.probability * math.prod(probabilities)
        return replace(self.transcript, digits=digits, probability=probability)


Finder = Callable[[Image.Image, Style], Writing]


def finder_for(classes: list[str], style: Style, predict: Callable[[Array], Array]) -> Finder:
    """Choose how to find a picture's symbols for a model with these classes and this `predict`.

    Only a model that recognises digits gets the packaged reader. To find out whether it does, it is
    shown printed digits, because clothes and letters are often numbered 0 to 9 too.
    """
    if max(map(len, classes)) > 1:  # a row of such labels could not be told from a single one
        return find_one_symbol
    if set(classes) <= set(DIGITS):
        printed = np.array([prepare_picture(_printed(digit), style) for digit in classes])
        if np.mean(predict(printed).astype(str) == classes) > 0.5:
            return find_digits
    return find_separate_symbols


def find_digits(picture: Image.Image, style: Style) -> Writing:
    """Find the digits with the packaged reader, and cut each one out for the model.

    Ink that the reader calls `?` stays `?`. Points, commas and minus signs count as unread ink,
    because the model has no class for them.
    """
    found = read_page(picture)
    transcript = found.transcript(full_size(picture))
    lines_with_digits = {each.line for each in transcript.digits if each.label in DIGITS}

    def is_kept(symbol: ReadSymbol) -> bool:
        is_print = lines_with_digits and symbol.line not in lines_with_digits  # such as a heading
        return symbol.label not in MARKS and not is_print

    kept = list(map(is_kept, transcript.digits))
    digits = tuple(
        each._replace(label=NOT_A_DIGIT if each.label == NOT_A_DIGIT else "")
        for each in compress(transcript.digits, kept)
    )
    unread = transcript.unread + tuple(each.box for each in transcript.digits if not is_kept(each))
    # There must be some digit wherever the reader found one, and nothing anywhere else.
    probability = found.unread_factor * math.prod(
        each.probabilities[_DIGIT_COLUMNS if each.label.isdigit() else [0]].sum()
        for line in found.lines
        for each in line.detections
    )

    boxes = list(compress((symbol.box for line in found.lines for symbol in line.symbols), kept))
    page = page_of(found.pages)
    symbol = whole_symbol(page)
    whole = _styled(symbol, style)
    # A picture of one digit gives the very pixels that it would give for training.
    zoom = found.page.grey.width / page.grey.width
    if symbol and len(boxes) == 1 and _boxes_agree(np.multiply(symbol.box, zoom), boxes[0]):
        images = [whole]
    else:
        images = [_styled(symbol_in(found.page, box), style) for box in boxes]
    return Writing(Transcript(digits, float(probability), unread), images, whole)


def find_separate_symbols(picture: Image.Image, style: Style) -> Writing:
    """Take each group of strokes that stands apart from the others for a symbol."""
    page = page_of(search(picture))
    lines = separate_symbols(page)
    return _writing_of(lines if sum(map(len, lines)) > 1 else None, page, picture, style)


def find_one_symbol(picture: Image.Image, style: Style) -> Writing:
    """Take all the picture's writing for one symbol."""
    return _writing_of(None, page_of(search(picture)), picture, style)


def _writing_of(
    lines: list[list[Piece]] | None, page: Page, picture: Image.Image, style: Style
) -> Writing:
    """Prepare each symbol of `lines` for the model. If `lines` is None, the page is one symbol."""
    symbol, size = whole_symbol(page), full_size(picture)
    lines = lines or ([[symbol]] if symbol else [])
    digits = tuple(
        ReadSymbol("", 1, in_pixels(piece.box, page, size), number)
        for number, line in enumerate(lines)
        for piece in line
    )
    unread = tuple(in_pixels(piece.box, page, size) for piece in page.set_aside)
    images = [styled(piece, style) for line in lines for piece in line]
    transcript = Transcript(digits, UNREAD_INK if unread else 1, unread)
    return Writing(transcript, images, _styled(symbol, style))


def _styled(symbol: Piece | None, style: Style) -> Array:
    return bare_paper(style) if symbol is None else styled(symbol, style)


def _printed(digit: str) -> Image.Image:
    """A picture of the digit in Pillow's own font."""
    picture = Image.new("L", (60, 60), "white")
    ImageDraw.Draw(picture).text((30, 30), digit, font=ImageFont.load_default(48), anchor="mm")
    return picture


def _boxes_agree(one: Array, other: Box) -> bool:
    """Whether each edge of one box lies near the same edge of the other box."""
    left, top, right, bottom = other
    size = max(right - left, bottom - top)
    return bool(np.abs(one - other).max() <= _SAME_PLACE * size)
