"""Sorting a page's strokes into lines of writing."""

import numpy as np

from digitlab.core.files import Array
from digitlab.pictures.pieces import Piece
from digitlab.pictures.strokes import usual_height

_LOWEST_STROKE = 0.6  # of the usual height. Lower strokes do not show where a line runs
_LINE_REACH = 0.65  # of the usual height: how far from a line's level its strokes may be centred
_SLOPE_SAMPLE = 200  # strokes


def lines_of(strokes: list[Piece]) -> list[list[Piece]]:
    """The strokes of about the usual height, in lines from the top, each from left to right."""
    if not strokes:
        return []
    height = usual_height(strokes)
    strokes = [stroke for stroke in strokes if stroke.height >= _LOWEST_STROKE * height]
    slope = _slope(np.array([(stroke.x, stroke.y) for stroke in strokes]), height)

    def level(some: list[Piece]) -> float:
        """The strokes' mean y, corrected for the slope of the lines."""
        return sum(stroke.y - slope * stroke.x for stroke in some) / len(some)

    lines: list[list[Piece]] = []
    end_levels = np.empty(0)  # each stroke joins the line that ends nearest to its own level
    for stroke in sorted(strokes, key=lambda stroke: stroke.x):
        distances = abs(end_levels - level([stroke]))
        if lines and distances.min() < _LINE_REACH * max(height, stroke.height):
            nearest = int(distances.argmin())
            lines[nearest].append(stroke)
            end_levels[nearest] = level(lines[nearest][-2:])
        else:
            lines.append([stroke])
            end_levels = np.append(end_levels, level([stroke]))
    return sorted(lines, key=level)


def _slope(centres: Array, height: float) -> float:
    """Estimate the lines' slope: the median slope from a stroke to its right-hand neighbour."""
    sample = centres[:: 1 + len(centres) // _SLOPE_SAMPLE]
    across, down = (centres[None, :, axis] - sample[:, None, axis] for axis in (0, 1))
    beside = (np.abs(down) < 0.5 * across) & (across > 0.3 * height)
    distances = np.where(beside, np.hypot(across, 2 * down), np.inf)
    having_one = np.flatnonzero(beside.any(axis=1))
    pairs = having_one, distances.argmin(axis=1)[having_one]
    return float(np.median(down[pairs] / across[pairs])) if len(having_one) > 1 else 0.0
