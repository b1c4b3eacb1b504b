"""Finding a page's lines of writing and the symbols on them, with the network as the judge.

Rules suggest bands where lines may run, and the network takes a first look along each. The boxes
that it finds there show how large the writing is and where it runs. It then reads each line again
at a few sizes that suit it best.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.ocr.decoding import Detection, detect
from digitlab.ocr.network import MARKS, NOT_A_DIGIT, Weights
from digitlab.ocr.parallel import on_all_cores
from digitlab.ocr.strips import Band
from digitlab.pictures.lines import lines_of
from digitlab.pictures.pieces import Piece, boxes_of, joined
from digitlab.pictures.strokes import Page

_FIRST_FILL = 0.62  # the fraction of a band's height that its writing fills, in the first look
_FILLS = 0.7, 0.6, 0.8  # and in the looks whose answers count
_SIDE_MARGIN = 2.5  # of the writing's height: how far a band reaches beyond its strokes
_SMALLEST_WRITING = 0.35  # of the main writing's height. Anything smaller is taken for dirt
_WIDEST_BREAK = 0.3  # of the height of a broken symbol's larger part
# What a layout's amount read is multiplied by, against 1 for the lines of the strokes.
_WHOLE_PICTURE_WEIGHT, _ONE_LINE_WEIGHT = 0.8, 1.3
_PATH_SPAN = 5  # a band's middle follows the mean centre of so many neighbours


class FoundLine(NamedTuple):
    band: Band
    detections: list[Detection]

    @property
    def symbols(self) -> list[Detection]:
        return [detection for detection in self.detections if detection.label]

    @property
    def tall_symbols(self) -> list[Detection]:
        """The symbols that are no point, comma or minus sign."""
        return [symbol for symbol in self.symbols if symbol.label not in MARKS]


def find_lines(page: Page, weights: Weights) -> list[FoundLine]:
    """Take a first look at the page, and return its lines from the top."""

    def look_along(band: Band) -> FoundLine:
        return FoundLine(band, detect(page.grey, [band], weights))

    def look_at(lines: list[list[Piece]]) -> list[FoundLine]:
        bands = [_band_around(boxes_of(line), _FIRST_FILL, page) for line in lines]
        return on_all_cores(look_along, bands)

    # The rules go astray on patterned paper and on broken strokes, so other layouts compete.
    strokes = page.tall_strokes
    stroke_lines = lines_of(strokes)
    layouts = [(look_at(stroke_lines), 1.0)] if strokes else []
    layouts.append(([look_along(Band.of_whole(page.grey))], _WHOLE_PICTURE_WEIGHT))
    if len(stroke_lines) > 1 and _nearly_touch(stroke_lines):
        layouts.append((look_at([[joined(strokes)]]), _ONE_LINE_WEIGHT))
    lines, _ = max(layouts, key=lambda layout: layout[1] * _amount_read(layout[0]))

    unseen = [stroke for stroke in unread(strokes, lines) if not _on_a_band(stroke, lines)]
    lines = lines + look_at(lines_of(unseen))  # such as lines of smaller writing
    return sorted(lines, key=lambda line: float(line.band.path[:, 1].mean()))


def read_closely(page: Page, line: FoundLine, weights: Weights) -> FoundLine:
    """Read a line again, in bands that fit the symbols of the first look."""
    if not line.tall_symbols:
        return line
    boxes = np.array([symbol.box for symbol in line.tall_symbols])
    left, right, *_ = line.band
    looks = [_band_around(boxes, fill, page)._replace(left=left, right=right) for fill in _FILLS]
    return FoundLine(looks[0], detect(page.grey, looks, weights))


def unread(strokes: list[Piece], lines: list[FoundLine]) -> list[Piece]:
    """The strokes that are large enough to be a digit, but lie in the box of no symbol."""
    symbols = [symbol for line in lines for symbol in line.symbols]
    left, top, right, bottom = np.array([symbol.box for symbol in symbols]).reshape(-1, 4).T
    heights = [symbol.height for line in lines for symbol in line.tall_symbols]
    least = _SMALLEST_WRITING * np.median(heights) if heights else 0

    def is_read(stroke: Piece) -> bool:
        beside = (right <= stroke.left) | (left >= stroke.right)
        return not (beside | (bottom <= stroke.top) | (top >= stroke.bottom)).all()

    return [stroke for stroke in strokes if stroke.height >= least and not is_read(stroke)]


def _on_a_band(stroke: Piece, lines: list[FoundLine]) -> bool:
    """Whether the network has seen the stroke already, on a line where it found symbols."""
    return any(
        band.left < stroke.x < band.right
        and abs(stroke.y - band.middle(np.array(stroke.x))) < band.height / 2
        for band in (line.band for line in lines if line.tall_symbols)
    )


def _nearly_touch(lines: list[list[Piece]]) -> bool:
    """Whether the lines are close enough to be the upper and the lower parts of broken symbols."""
    return all(
        below.top - above.bottom < _WIDEST_BREAK * max(above.height, below.height)
        for above, below in pairwise(map(joined, lines))
    )


def _amount_read(lines: list[FoundLine]) -> float:
    """How much writing these lines account for. Large and sure digits count the most."""
    return sum(
        symbol.height * symbol.probability**2 * (0.5 if symbol.label == NOT_A_DIGIT else 1)
        for line in lines
        for symbol in line.tall_symbols
    )


def _band_around(boxes: Array, fill: float, page: Page) -> Band:
    """The band along boxes that run from left to right, of whose height they fill a fraction."""
    left, top, right, bottom = boxes.T
    height = float(np.quantile(bottom - top, 0.75))
    centres = np.column_stack([left + right, top + bottom]) / 2
    span = min(_PATH_SPAN, len(boxes) // 2 + 1)
    path = np.lib.stride_tricks.sliding_window_view(centres, span, axis=0).mean(axis=2)
    margin = _SIDE_MARGIN * height
    ends = max(0, left.min() - margin), min(page.grey.width, right.max() + margin)
    return Band(*ends, height / fill, path)
