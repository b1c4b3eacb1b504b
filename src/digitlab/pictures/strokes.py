"""Finding the pen's strokes in a picture: the pieces of ink that are not print, dirt or scenery."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from digitlab.core.files import Array
from digitlab.pictures.ink import Ink, find_ink
from digitlab.pictures.pieces import Piece, boxes_of, joined, pieces_of, spread
from digitlab.pictures.polarity import clearest_channel, has_dark_strokes
from digitlab.pictures.ruling import without_ruling

_SMALL_WRITING = 28  # pixels of height. Smaller writing is searched again at a higher resolution
_MOST_STROKES = 20_000  # a page with more strokes is taken for a texture
_MOST_SPECKS = 30  # more specks, on a page without strokes, may be writing that is too small
_SEARCHED_AREAS = 250_000, 4_000_000  # pixels
_SPECK = 0.02  # of the picture's longer side, but between 4 and 10 pixels
_PALEST_STROKE = 0.3  # of the pen's darkness
_TALLEST_STROKE = 1.7  # times the writing's height, unless the stroke is curved


class Page(NamedTuple):
    """A picture at the resolution at which it was searched, and what was found in it."""

    grey: Image.Image  # with dark ink on light paper
    has_dark_ink: bool  # in the picture itself. If not, `grey` has been inverted
    ink: Array  # how much each pixel has, once the ruling is erased
    strokes: list[Piece]
    set_aside: list[Piece]  # ink that seems no part of the writing, but is large enough to be
    is_final: bool  # whether this is the highest resolution that is searched

    @property
    def tall_strokes(self) -> list[Piece]:
        """The strokes that are high enough to be a symbol, and are no dots."""
        return _tall(self.strokes, self.ink.shape)

    @property
    def has_large_writing(self) -> bool:
        """Whether the resolution is high enough for the strokes that were found."""
        strokes = self.tall_strokes
        return bool(strokes) and usual_height(strokes) >= _SMALL_WRITING


def search(picture: Image.Image, dark: bool | None = None) -> Iterator[Page]:
    """Search the picture at a low resolution, which is quick, and then at a high one.

    `dark` says whether the ink is darker than the paper, if that is known.
    """
    for area in _SEARCHED_AREAS:
        factor = math.ceil(math.sqrt(picture.width * picture.height / area))
        grey = clearest_channel(picture.reduce(factor) if factor > 1 else picture)
        is_dark = has_dark_strokes(grey) if dark is None else dark
        grey = grey if is_dark else ImageOps.invert(grey)
        ink, frames = without_ruling(find_ink(grey))
        dark_pieces, pale_pieces = _dark_and_pale_pieces(ink)
        strokes, set_aside = _sort_out(dark_pieces, frames, ink.amount.shape)
        set_aside += _tall(pale_pieces, ink.amount.shape)
        is_final = factor == 1 or area == _SEARCHED_AREAS[-1]
        yield Page(grey, is_dark, ink.amount, strokes, set_aside, is_final)
        if is_final:
            return


def usual_height(strokes: list[Piece]) -> float:
    """About the median of the strokes' heights, with each stroke weighted by its length."""
    strokes = sorted(strokes, key=lambda stroke: stroke.height)
    lengths = np.cumsum([stroke.length for stroke in strokes])
    return strokes[int(np.searchsorted(lengths, 0.55 * lengths[-1]))].height


def _speck_size(shape: tuple[int, ...]) -> float:
    return max(4, min(10, _SPECK * max(shape)))


def _tall(pieces: list[Piece], shape: tuple[int, ...]) -> list[Piece]:
    """The pieces that are higher than a speck, and are longer than they are thick."""
    least = _speck_size(shape)
    return [piece for piece in pieces if piece.height >= least and piece.size >= 2 * piece.stroke]


def _dark_and_pale_pieces(ink: Ink) -> tuple[list[Piece], list[Piece]]:
    """Sort the ink into pieces about as dark as the pen, and pieces that are paler but visible.

    The ink of each dark piece is divided by the darkest ink near it, so that a stroke stays near 1
    where the pen was pressed less.
    """
    amount, floor = ink
    shape, pieces = amount.shape, pieces_of(amount, amount > floor)
    if not pieces:
        return [], []
    large = [piece for piece in pieces if piece.size >= max(4, _SPECK * max(shape))]
    large = [piece for piece in large if piece.size >= 3 * piece.stroke] or large or pieces
    heaviest = max(large, key=lambda piece: float(piece.ink.sum()))
    # What touches the edge may be a table, which is darker than a pen.
    inner = [piece for piece in large if not piece.touches_edge(shape)]
    pen = max(piece.darkness for piece in [heaviest, *inner])
    if pen < 1.25 * floor:
        return [], []

    pen_width = heaviest.part(heaviest.ink > 0.5 * heaviest.darkness).stroke
    darkest_nearby = spread(amount, min(1 + int(pen_width), 2 + max(shape) // 20))
    scaled = (amount / np.maximum(0.85 * darkest_nearby, _PALEST_STROKE * pen)).clip(0, 1)
    dark_enough, pale = np.zeros(shape, bool), []
    for piece in pieces:
        if piece.ink.max() > max(_PALEST_STROKE * pen, 1.25 * floor):
            dark_enough[piece.rows, piece.columns] = True
        elif piece.darkness > 1.5 * floor and not piece.touches_edge(shape):
            pale.append(piece)
    dark = [  # pale shadows and ruled lines run off the picture
        piece
        for piece in pieces_of(scaled, dark_enough & (scaled > 0.3))
        if not piece.touches_edge(shape) or amount[piece.rows, piece.columns].max() > 0.6 * pen
    ]
    return dark, pale


def _sort_out(
    pieces: list[Piece], frames: list[Piece], shape: tuple[int, ...]
) -> tuple[list[Piece], list[Piece]]:
    """Split the pieces into the writing, and other ink that must be reported as unread.

    `frames` are a form's boxes that hold writing. If there are any, ink outside them is not
    writing. Rings around symbols and things at the picture's edge are in neither list.
    """
    count = len(_tall(pieces, shape))
    if count > _MOST_STROKES or (not count and len(pieces) > _MOST_SPECKS):
        return [], [joined(pieces)]
    beside_frames = {
        piece for piece in pieces if frames and not any(piece.overlaps(box) for box in frames)
    }
    tall = [piece for piece in _tall(pieces, shape) if piece not in beside_frames]
    rings = _rings(tall)
    scenery = _scenery([piece for piece in tall if piece not in rings], shape)
    dropped = beside_frames | rings | scenery
    inner = (piece for piece in _tall(pieces, shape) if not piece.touches_edge(shape))
    set_aside = [piece for piece in inner if piece in dropped and piece not in rings]
    return [piece for piece in pieces if piece not in dropped], set_aside


def _rings(pieces: list[Piece]) -> set[Piece]:
    """The circles and boxes that were drawn around a symbol."""
    symbols = [piece for piece in pieces if piece.height > 4 * piece.stroke]
    left, top, right, bottom = boxes_of(symbols).T
    rings = set()
    for ring in pieces:
        within = (
            (left > ring.left) & (right < ring.right) & (top > ring.top) & (bottom < ring.bottom)
        )
        large = np.flatnonzero(within & (bottom - top > 0.25 * ring.height))
        if any(ring.encloses(symbols[index]) for index in large):
            rings.add(ring)
    return rings


def _scenery(pieces: list[Piece], shape: tuple[int, ...]) -> set[Piece]:
    """The pieces that are not writing but scenery, such as a sheet's edge, a margin or a thumb.

    The pieces that look most like writing (slender, curved and away from the edge) give the height
    of the writing and the width of the pen. A piece far larger than those is scenery.
    """
    slender = [p for p in pieces if p.height > 4 * p.stroke]
    curved = [p for p in slender if p.length > 1.35 * math.hypot(p.height, p.width)]
    inner = [p for p in slender if not p.touches_edge(shape) and p.height > 0.04 * max(shape)]
    inner_curves = set(inner) & set(curved)
    bent = [p for p in inner if p.width > 2 * p.stroke]
    likeliest_writing = [p for p in curved if p in inner_curves] or bent or inner or curved
    if len(pieces) < 2 or not likeliest_writing:
        return set()
    height = usual_height(likeliest_writing)
    writing = [p for p in likeliest_writing if p.height >= 0.6 * height]
    pen_width = float(np.median([p.stroke for p in writing]))
    top, bottom = min(p.top for p in writing), max(p.bottom for p in writing)

    def is_scenery(piece: Piece) -> bool:
        overshoots = min(top - piece.top, piece.bottom - bottom) > 0.06 * height
        if piece.width < 1.5 * piece.stroke + 1 and overshoots and piece.height > 1.25 * height:
            return True  # as straight and as upright as only a ruler draws
        at_edge = piece.touches_edge(shape)
        too_tall = piece.height > (3 if piece in inner_curves else _TALLEST_STROKE) * height
        too_wide = at_edge and (piece.width > 3 * height or piece.stroke > 2.5 * pen_width)
        return (too_tall or too_wide) and not is_part_of_a_symbol(piece, at_edge)

    def is_part_of_a_symbol(piece: Piece, at_edge: bool) -> bool:
        """Whether a piece lies right beside writing, as the tall stem of a broken digit does."""
        others = (writing if len(writing) < 3 else []) if at_edge else inner
        gap = 2.5 * pen_width
        close = (p for p in others if p is not piece and max(piece.box_gaps(p)) < gap)
        return piece.size < 5 * height and any(piece.gap(p) < gap for p in close)

    scenery = set(filter(is_scenery, pieces))
    return scenery if len(scenery) < len(pieces) else set()
