"""Erasing what was printed on the paper: ruled lines, grids, underlines and boxes.

A digit has straight strokes too, so a line is erased only for a reason that no digit gives.
"""

from typing import NamedTuple

import numpy as np
import scipy

from digitlab.core.files import Array
from digitlab.pictures.ink import Ink
from digitlab.pictures.pieces import Piece, joined, numbered, pieces_of, spread

_STEEPEST = 0.2  # the slope of a line against the picture's edges
_COVER = 0.6  # the share of a piece's width or height that a line in it must cover
_SLENDER = 10  # a line is at least so many times as long as it is thick
_PALE = 0.6  # of the pen's darkness
_SMALLEST_BOX = 24  # pixels
_DOWN = np.array([[0, 1, 0]] * 3, bool)


class Line(NamedTuple):
    upright: bool
    start: int  # along its direction
    stop: int
    place: float  # across it, at its middle
    level: float  # of its ink
    pixels: Piece  # but for those that it shares with a stroke

    @property
    def length(self) -> int:
        return self.stop - self.start


def without_ruling(ink: Ink) -> tuple[Ink, list[Piece]]:
    """The ink that is left, and the frames of the boxes that hold some of it."""
    amount, floor = ink.amount.copy(), ink.floor
    if not (pieces := pieces_of(amount, amount > floor, 3)):
        return ink, []
    if rules := _rules(everything := joined(pieces), amount, floor):
        amount[everything.window] = _erased(everything, rules, amount, floor)
        pen = float(amount.max())
        if pale := [line.level for line in rules if line.level < _PALE * pen]:
            floor = max(floor, min(1.3 * float(np.median(pale)), 0.5 * pen))  # and what they left
        pieces = pieces_of(amount, amount > floor, _SMALLEST_BOX)

    ruled, boxes = {}, []
    for piece in pieces:
        if piece.size >= _SMALLEST_BOX and (flat := _lines(piece, upright=False)):
            upright = _lines(piece, upright=True) if len(flat) > 1 else []
            spacing = piece.height / max(1, len(flat) - 1)
            boxes += [piece] * (len(upright) > 1)
            if len(upright) > 1 or flat[0].length > 2.3 * spacing:  # longer than a digit's bar
                ruled[piece] = flat + upright
    frames = [box for box in boxes if _holds_writing(box, ruled[box], amount, floor)]
    for piece, lines in ruled.items():
        is_square_zero = piece in boxes and not frames and piece.width < 0.9 * piece.height
        if not is_square_zero:
            amount[piece.window] = _erased(piece, lines, amount, floor)
    return Ink(amount, floor), frames


def _rules(everything: Piece, amount: Array, floor: float) -> list[Line]:
    """The lines that run through the whole picture or along its edge, and belong to no digit."""
    shape = amount.shape
    if min(shape) < 20 or not everything.touches_edge(shape):
        return []
    lines = []
    for upright, length, breadth in [(False, *shape[::-1]), (True, *shape)]:
        for line in _lines(everything, upright, length):
            aside = not 0.12 < line.place / breadth < 0.88 and line.pixels.touches_edge(shape)
            lines += [line] * (line.length > 0.92 * length or aside)
    if not lines:
        return []
    # What is left without any of the lines shows where the writing is, and how dark.
    rest = amount.copy()
    rest[everything.window] = _erased(everything, lines, amount, floor)
    pen = float(rest.max())
    left = pieces_of(rest, rest > max(floor, 0.4 * pen), max(5, 0.02 * max(shape)))
    left = [piece for piece in left if piece.height > 3 * lines[0].pixels.stroke]
    if not left:  # bare ruled paper, or a tight crop of ones
        return lines if sum(not line.upright for line in lines) > 1 else []
    main = joined([piece for piece in left if len(piece) > 0.2 * max(map(len, left))])
    tallest = max(piece.height for piece in left)
    margin = min(main.top, main.left, shape[0] - main.bottom, shape[1] - main.right)
    in_the_clear = margin > 0.04 * min(shape)  # and so no tight crop
    numbers = numbered(amount > floor)
    written = np.unique(numbers[main.rows, main.columns])

    def is_rule(line: Line) -> bool:
        if line.level < _PALE * pen:
            return True
        if sum(each.upright == line.upright for each in lines) > 3:
            return not line.upright or tallest < 0.9 * line.length
        if line.upright and tallest > (0.78 if in_the_clear else 0.6) * line.length:
            return False  # a 1, or a digit's stem
        start, stop = (main.top, main.bottom) if line.upright else (main.left, main.right)
        overshoots = min(start - line.start, line.stop - stop) > 0.06 * line.length
        attached = np.isin(numbers[line.pixels.rows, line.pixels.columns], written).any()
        return (overshoots and in_the_clear) or not attached

    return list(filter(is_rule, lines))


def _holds_writing(frame: Piece, lines: list[Line], amount: Array, floor: float) -> bool:
    rest = _erased(frame, lines, amount, floor)
    cell = frame.height / (sum(not line.upright for line in lines) - 1)
    return any(
        piece.height > 0.3 * cell and 0.15 * cell < piece.x < frame.width - 0.15 * cell
        for piece in pieces_of(rest, rest > floor, 0.3 * cell)
    )


def _lines(piece: Piece, upright: bool, span: int | None = None) -> list[Line]:
    """The thin straight lines that cover most of the piece's span, by Hough's transform."""
    along, across = (piece.rows, piece.columns) if upright else (piece.columns, piece.rows)
    span = span or (piece.height if upright else piece.width)
    if span < 0.8 * _SLENDER * piece.stroke:
        return []
    step = 1 + span // 60  # every so many pixels along a line vote for it
    voters = np.flatnonzero(along % step == 0)
    slopes = np.linspace(-_STEEPEST, _STEEPEST, 2 * min(span // 10, 60) + 3)
    offsets = along - float(along.min() + along.max()) / 2
    places = across[voters] - slopes[:, None] * offsets[voters] + span
    bins = int(across.max()) + 2 * span + 2
    cells = places.round().astype(int) + bins * np.arange(len(slopes))[:, None]
    votes = np.bincount(cells.ravel(), minlength=bins * len(slopes))
    if votes.max() * step < _COVER * span:
        return []

    thickness, lines = _thickness(piece, upright), []
    free = np.ones(len(piece), bool)
    while votes.max() * step >= _COVER * span:
        # A thick line wins at several slopes and places, and the middle one is its own.
        winners = np.convolve(votes * (votes > 0.9 * votes.max()), [1, 1, 1], "same")
        slope, place = divmod(int(winners.argmax()), bins)
        distance = np.abs(across - slopes[slope] * offsets + span - place)
        usual = float(np.median(thickness[distance <= 1.5]))
        near = free & (distance <= usual + 1.5)
        free &= ~near
        votes -= np.bincount(cells[:, near[voters]].ravel(), minlength=len(votes))
        darkest = np.zeros(int(along.max()) + 1, np.float32)
        np.maximum.at(darkest, along[near], piece.ink[near])
        level = float(np.median(darkest[darkest > 0]))
        own = near & (thickness <= 1.3 * usual + 1) & (piece.ink < 1.3 * level + 0.05)
        covered = np.unique(along[own])
        stretches = 1 + np.sum(np.diff(np.unique(along[distance <= 1])) > 1)  # many, in a zigzag
        if len(covered) > max(0.4 * span, 3 * usual * stretches) and span > _SLENDER * usual:
            inked = np.flatnonzero(darkest > 0.5 * level)
            ends = int(inked[0]), int(inked[-1]) + 1
            lines.append(Line(upright, *ends, place - span, level, piece.part(own)))
    return lines


def _thickness(piece: Piece, upright: bool) -> Array:
    """For each pixel, the length of the run of ink through it, across a line's direction."""
    runs = scipy.ndimage.label(piece.image() > 0, _DOWN.T if upright else _DOWN)[0]
    runs = runs[piece.rows - piece.top, piece.columns - piece.left]
    return np.asarray(np.bincount(runs)[runs])


def _erased(piece: Piece, lines: list[Line], amount: Array, floor: float) -> Array:
    """The ink in the piece's box, without its lines and the knots where two of them meet."""
    rest = amount[piece.window].copy()
    erased = np.zeros((2, *rest.shape), bool)
    for upright, *_, pixels in lines:
        erased[int(upright), pixels.rows - piece.top, pixels.columns - piece.left] = True
    rest[erased.any(axis=0)] = 0
    reach = 2 + int(2 * np.median([line.pixels.stroke for line in lines]))
    knots = spread(erased[0], reach) & spread(erased[1], reach)
    for each in pieces_of(rest, rest > floor) if knots.any() else []:
        if knots[each.rows, each.columns].mean() > 0.7:
            rest[each.rows, each.columns] = 0
    return rest
