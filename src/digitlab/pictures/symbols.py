"""Gathering the ink of one symbol out of a page, ready to be given a model's style."""

import math

import numpy as np

from digitlab.pictures.lines import lines_of
from digitlab.pictures.pieces import Box, Piece, joined, pieces_of, spread
from digitlab.pictures.strokes import Page, usual_height

_WIDEST_BREAK = 0.35  # of a symbol's height: how far from it a loose stroke of it may lie
_BOX_MARGIN = 0.08  # of a box's height: how far its symbol's ink may reach beyond it
_GAP_BETWEEN_SYMBOLS = 0.15  # of their height


def whole_symbol(page: Page) -> Piece | None:
    """All of a page's writing as one symbol, without specks and underlines. None if it is blank."""
    if not (tall := page.tall_strokes):
        return None
    height = usual_height(tall)
    main = [stroke for stroke in tall if stroke.height >= 0.5 * height]
    return _with_loose_strokes(joined(main), _without(page.strokes, main))


def separate_symbols(page: Page) -> list[list[Piece]]:
    """Each line's symbols, told apart by the gaps between them alone."""
    lines = lines_of(page.tall_strokes)
    loose = _without(page.strokes, [stroke for line in lines for stroke in line])
    return [[_with_loose_strokes(each, loose) for each in _joined_if_close(line)] for line in lines]


def symbol_in(page: Page, box: Box) -> Piece | None:
    """The ink in a symbol's box, without any parts of its neighbours. None if there is no ink."""
    left, top, right, bottom = box
    margin = 1 + _BOX_MARGIN * (bottom - top)
    first_row, first_column = (max(0, round(edge - margin)) for edge in (top, left))
    ink = page.ink[first_row : round(bottom + margin), first_column : round(right + margin)]
    if not ink.size or ink.max() <= 0:
        return None
    darkest_nearby = spread(ink, math.ceil(margin))
    scaled = (ink / np.maximum(0.85 * darkest_nearby, 0.5 * ink.max())).clip(0, 1)
    pieces = pieces_of(scaled, scaled > 0.4)
    heaviest = max(pieces, key=len)

    def is_own(piece: Piece) -> bool:
        is_central = 2 * margin < piece.x < ink.shape[1] - 2 * margin
        is_central &= margin < piece.y < ink.shape[0] - margin
        return piece is heaviest or (is_central and len(piece) > 0.08 * len(heaviest))

    return joined(list(filter(is_own, pieces)))


def _without(strokes: list[Piece], taken: list[Piece]) -> list[Piece]:
    excluded = set(taken)
    return [stroke for stroke in strokes if stroke not in excluded]


def _joined_if_close(line: list[Piece]) -> list[Piece]:
    """Join neighbouring strokes of a line into one symbol where the gap between them is small."""
    symbols, gap = line[:1], _GAP_BETWEEN_SYMBOLS * usual_height(line)
    for stroke in line[1:]:
        if stroke.left - symbols[-1].right < gap:
            symbols[-1] = joined([symbols[-1], stroke])
        else:
            symbols.append(stroke)
    return symbols


def _with_loose_strokes(symbol: Piece, strokes: list[Piece]) -> Piece:
    """Add to a symbol the small strokes that belong to it, such as the loose bar of a 5.

    This is done twice, because a stroke may lie close only to another one that was just added.
    """
    for _ in range(2):
        own = [stroke for stroke in strokes if _belongs(stroke, symbol)]
        symbol, strokes = joined([symbol, *own]), _without(strokes, own)
    return symbol


def _belongs(stroke: Piece, symbol: Piece) -> bool:
    """Whether a small stroke is part of a symbol. The longer it is, the further off it may lie."""
    height = symbol.height
    reach = min(_WIDEST_BREAK * height, max(stroke.size, 0.05 * height))
    if max(stroke.box_gaps(symbol)) >= reach or stroke.width > 1.5 * height:
        return False
    if stroke.width > 1.5 * stroke.height and stroke.y > symbol.bottom:
        reach = min(reach, 0.1 * height)  # it is an underline, unless it nearly touches
    return stroke.gap(symbol) < reach
