"""Finding the thin straight lines in a piece of ink, by Hough's transform. `ruling` judges them."""

from typing import NamedTuple

import numpy as np
import scipy

from digitlab.core.files import Array
from digitlab.pictures.pieces import Piece

_STEEPEST = 0.2  # the slope of a line against the picture's edges
_COVER = 0.6  # the fraction of a piece's width or height that a line in it must cover
_SLENDER = 10  # a line is at least this many times as long as it is thick
_UP_AND_DOWN = np.array([[0, 1, 0]] * 3, bool)  # the neighbours of a pixel in an upright run


class StraightLine(NamedTuple):
    upright: bool
    start: int  # along its direction
    stop: int
    place: float  # across its direction, at its middle
    darkness: float
    inked: float  # the fraction of its length that has ink
    pixels: Piece  # without those that it shares with a pen's stroke

    @property
    def length(self) -> int:
        return self.stop - self.start


def straight_lines(piece: Piece, upright: bool, span: int | None = None) -> list[StraightLine]:
    """Find the vertical lines in a piece of ink if `upright`, or else the horizontal ones.

    A line must cover most of `span` pixels, which is by default the piece's own height or width.
    The line with the most votes is taken first. Its pixels' votes are then withdrawn, and so on.
    """
    along, across = (piece.rows, piece.columns) if upright else (piece.columns, piece.rows)
    span = span or (piece.height if upright else piece.width)
    if span < 0.8 * _SLENDER * piece.stroke:
        return []

    # For each slope, a pixel votes for the place at which a line through it crosses the middle.
    step = 1 + span // 60  # for speed, only every step-th pixel along a line votes
    voters = np.flatnonzero(along % step == 0)
    slopes = np.linspace(-_STEEPEST, _STEEPEST, 2 * min(span // 10, 60) + 3)
    from_middle = along - float(along.min() + along.max()) / 2
    places = across[voters] - slopes[:, None] * from_middle[voters] + span  # + span: none is < 0
    bins_per_slope = int(across.max()) + 2 * span + 2
    ballots = places.round().astype(int) + bins_per_slope * np.arange(len(slopes))[:, None]
    votes = np.bincount(ballots.ravel(), minlength=bins_per_slope * len(slopes))
    if votes.max() * step < _COVER * span:
        return []

    thickness, lines = _thickness(piece, upright), []
    unclaimed = np.ones(len(piece), bool)
    while votes.max() * step >= _COVER * span:
        # A thick line wins at several slopes and places, and the middle one is its own.
        winners = np.convolve(votes * (votes > 0.9 * votes.max()), [1, 1, 1], "same")
        slope, place = divmod(int(winners.argmax()), bins_per_slope)
        distance = np.abs(across - slopes[slope] * from_middle + span - place)
        line_thickness = float(np.median(thickness[distance <= 1.5]))
        near = unclaimed & (distance <= line_thickness + 1.5)
        unclaimed &= ~near
        votes -= np.bincount(ballots[:, near[voters]].ravel(), minlength=len(votes))

        profile = np.zeros(int(along.max()) + 1, np.float32)  # the darkest ink at each step along
        np.maximum.at(profile, along[near], piece.ink[near])
        darkness = float(np.median(profile[profile > 0]))
        # Where the ink is thicker or darker than the line, a pen's stroke crosses it.
        own = near & (thickness <= 1.3 * line_thickness + 1) & (piece.ink < 1.3 * darkness + 0.05)
        on_axis = np.unique(along[distance <= 1])
        stretches = 1 + np.sum(np.diff(on_axis) > 1)  # a zigzag has many
        is_long = len(np.unique(along[own])) > max(0.4 * span, 3 * line_thickness * stretches)
        if is_long and span > _SLENDER * line_thickness:
            start, last = np.flatnonzero(profile > 0.5 * darkness)[[0, -1]].tolist()
            inked = float(np.mean(profile[start : last + 1] > 0))
            line = start, last + 1, place - span, darkness, inked, piece.part(own)
            lines.append(StraightLine(upright, *line))
    return lines


def _thickness(piece: Piece, upright: bool) -> Array:
    """For each pixel, the length of the run of ink through it, across a line's direction."""
    runs = scipy.ndimage.label(piece.image() > 0, _UP_AND_DOWN.T if upright else _UP_AND_DOWN)[0]
    runs = runs[piece.rows - piece.top, piece.columns - piece.left]
    return np.asarray(np.bincount(runs)[runs])
