"""Erasing what was printed on the paper: ruled lines, grids, underlines and boxes.

That parts the lines of writing from each other, and cleans the symbols that a model is given.
A digit has straight strokes too, so a line is erased only for a reason that no digit gives.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.pictures.ink import Ink
from digitlab.pictures.pieces import Piece, joined, numbered, pieces_of, spread
from digitlab.pictures.straight_lines import StraightLine, straight_lines

_PALE = 0.6  # of the pen's darkness: a line that is paler is print
_UNBROKEN = 0.9  # the fraction of a dark printed line that has ink. A column of digits has less
_SMALLEST_BOX = 24  # pixels
_LONGEST_BAR = 2.3  # times a digit's height: a level line that is longer is no stroke of it


def without_ruling(ink: Ink) -> tuple[Ink, list[Piece]]:
    """Erase the printed lines. Return the ink that is left, and the boxes that hold writing."""
    amount, floor = ink.amount.copy(), ink.floor
    pieces = pieces_of(amount, amount > floor, 3)
    if not pieces:
        return ink, []
    all_ink = joined(pieces)
    if rules := _page_ruling(all_ink, amount, floor):
        amount[all_ink.window] = _erased(all_ink, rules, amount, floor)
        pen = float(amount.max())
        if pale := [line.darkness for line in rules if line.darkness < _PALE * pen]:
            # A higher floor removes what is left of pale lines.
            floor = max(floor, min(1.3 * float(np.median(pale)), 0.5 * pen))
        pieces = pieces_of(amount, amount > floor, _SMALLEST_BOX)
    frames = _erase_boxes_and_underlines(pieces, amount, floor)
    return Ink(amount, floor), frames


def _erase_boxes_and_underlines(pieces: list[Piece], amount: Array, floor: float) -> list[Piece]:
    """Erase printed boxes and underlines from `amount`. Return the boxes that hold writing.

    A piece with two horizontal and two vertical lines is a box. If it is narrow and no box on the
    page holds writing, it is kept, because it may be a squarish 0.
    """
    lines_in, boxes = {}, []
    for piece in pieces:
        level = straight_lines(piece, upright=False) if piece.size >= _SMALLEST_BOX else []
        if not level:
            continue
        upright = straight_lines(piece, upright=True) if len(level) > 1 else []
        spacing = piece.height / max(1, len(level) - 1)
        if len(upright) > 1:
            boxes.append(piece)
        if len(upright) > 1 or level[0].length > _LONGEST_BAR * spacing:
            lines_in[piece] = level + upright
    frames = [box for box in boxes if _holds_writing(box, lines_in[box], amount, floor)]
    for piece, lines in lines_in.items():
        is_square_zero = piece in boxes and not frames and piece.width < 0.9 * piece.height
        if not is_square_zero:
            amount[piece.window] = _erased(piece, lines, amount, floor)
    return frames


def _page_ruling(all_ink: Piece, amount: Array, floor: float) -> list[StraightLine]:
    """The printed lines that run through the whole picture or along its edge.

    In a tight crop a digit's own strokes do that too. So each long line is compared with the
    writing that would remain without the lines, by darkness, length and contact.
    """
    shape, lines = amount.shape, _long_lines(all_ink, amount.shape)
    if not lines:
        return []
    # What is left without any of the lines shows where the writing is, and how dark.
    rest = amount.copy()
    rest[all_ink.window] = _erased(all_ink, lines, amount, floor)
    pen = float(rest.max())
    strokes = pieces_of(rest, rest > max(floor, 0.4 * pen), max(5, 0.02 * max(shape)))
    strokes = [piece for piece in strokes if piece.height > 3 * lines[0].pixels.stroke]
    if not strokes:  # this is bare ruled paper, or else a tight crop of ones
        return lines if sum(not line.upright for line in lines) > 1 else []
    most_pixels = max(map(len, strokes))
    writing = joined([piece for piece in strokes if len(piece) > 0.2 * most_pixels])
    tallest = max(piece.height for piece in strokes)
    margin = min(writing.top, writing.left, shape[0] - writing.bottom, shape[1] - writing.right)
    is_tight_crop = margin <= 0.04 * min(shape)
    piece_numbers = numbered(amount > floor)
    written_pieces = np.unique(piece_numbers[writing.rows, writing.columns])

    def is_print(line: StraightLine) -> bool:
        """Whether a long line is printed, and is not a stroke of a digit."""
        if line.darkness < _PALE * pen:
            return True
        if line.upright and line.inked < _UNBROKEN:
            return False
        if sum(other.upright == line.upright for other in lines) > 3:
            return not line.upright or tallest < 0.9 * line.length
        if line.upright and tallest > (0.6 if is_tight_crop else 0.78) * line.length:
            return False  # it is a 1, or a digit's stem
        start, stop = (
            (writing.top, writing.bottom) if line.upright else (writing.left, writing.right)
        )
        overshoots = min(start - line.start, line.stop - stop) > 0.06 * line.length
        its_pieces = piece_numbers[line.pixels.rows, line.pixels.columns]
        touches_writing = np.isin(its_pieces, written_pieces).any()
        return (overshoots and not is_tight_crop) or not touches_writing

    return list(filter(is_print, lines))


def _long_lines(all_ink: Piece, shape: tuple[int, ...]) -> list[StraightLine]:
    """The straight lines that cross a picture of this shape, or that run along its edge."""
    if min(shape) < 20 or not all_ink.touches_edge(shape):
        return []
    height, width = shape
    lines = []
    for upright, length, breadth in (False, width, height), (True, height, width):
        for line in straight_lines(all_ink, upright, length):
            is_at_edge = not 0.12 < line.place / breadth < 0.88 and line.pixels.touches_edge(shape)
            if line.length > 0.92 * length or is_at_edge:
                lines.append(line)
    return lines


def _holds_writing(frame: Piece, lines: list[StraightLine], amount: Array, floor: float) -> bool:
    """Whether a box or a table has a stroke inside it that is a fair part of a cell's height."""
    rest = _erased(frame, lines, amount, floor)
    cell = frame.height / (sum(not line.upright for line in lines) - 1)
    return any(
        piece.height > 0.3 * cell and 0.15 * cell < piece.x < frame.width - 0.15 * cell
        for piece in pieces_of(rest, rest > floor, 0.3 * cell)
    )


def _erased(piece: Piece, lines: list[StraightLine], amount: Array, floor: float) -> Array:
    """The ink in the piece's box, without its lines and the crossings where two of them meet."""
    rest = amount[piece.window].copy()
    level, upright = np.zeros((2, *rest.shape), bool)
    for line in lines:
        mask = upright if line.upright else level
        mask[line.pixels.rows - piece.top, line.pixels.columns - piece.left] = True
    rest[level | upright] = 0
    reach = 2 + int(2 * np.median([line.pixels.stroke for line in lines]))
    crossings = spread(level, reach) & spread(upright, reach)
    for remnant in pieces_of(rest, rest > floor) if crossings.any() else []:
        if crossings[remnant.rows, remnant.columns].mean() > 0.7:
            rest[remnant.rows, remnant.columns] = 0
    return rest
