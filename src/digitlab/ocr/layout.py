"""Finding a page's lines of writing and the symbols on them, with the network as the judge.

Rules suggest bands of the picture where lines may run, and the network takes a first look along
each band. The boxes that it finds there show how large the writing is and where it runs. The
network then reads each line again, at a few scales that suit that size. A "stroke" is a connected
piece of ink that the rules found, and a "symbol" is what the network found.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.ocr.detections import Detection, detect
from digitlab.ocr.parallel import on_all_cores
from digitlab.ocr.recognizer import MARKS, NOT_A_DIGIT, Weights
from digitlab.ocr.strips import Band
from digitlab.pictures.lines import lines_of
from digitlab.pictures.pieces import Piece, boxes_of, joined
from digitlab.pictures.strokes import Page

_FIRST_FILL = 0.66  # the fraction of a band's height that its writing fills, in the first look
_FILLS = 0.7, 0.6, 0.8  # the same fraction in each of the later looks, whose answers count
_LONG_LINE = 30  # a line of more symbols is not read again if its first band fitted it, for speed
_LEAST_FILL = 0.25  # the network was not trained on writing that fills less
_SIDE_MARGIN = 2.5  # of the writing's height: how far a band reaches beyond its strokes
_PATH_SPAN = 5  # a band's middle follows a moving average of this many symbols' centres
# Of a line's height: how small the parts of a broken symbol may be, and how far apart.
_SMALLEST_PART, _WIDEST_BREAK = 0.35, 0.4
# What a layout's score is multiplied by, against 1 for the lines of the strokes.
_WHOLE_PICTURE_WEIGHT, _ONE_LINE_WEIGHT = 0.8, 1.2
_NON_DIGIT_WEIGHT = 0.3  # what a ? counts for in a score, against 1 for a digit
# A stroke that was not read is taken for dirt if it is smaller than either of these.
_DIRT_FRACTION = 0.2  # of the writing's height
_DIRT_PIXELS = 8
_POINT = 0.45  # of the writing's height: a point or a comma is smaller
_ROW = 2  # this many strokes in a row may be writing, however small they are beside the rest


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

    @property
    def score(self) -> float:
        """The total size of the line's symbols, each weighted by how sure the network is of it.

        The powers make a whole digit outweigh its pieces, and a sure digit a large, doubtful one.
        """
        return sum(
            symbol.height**1.5
            * symbol.probability**4
            * (_NON_DIGIT_WEIGHT if symbol.label == NOT_A_DIGIT else 1)
            for symbol in self.tall_symbols
        )


def find_lines(page: Page, weights: Weights) -> list[FoundLine]:
    """Take a first look at the page, and return its lines.

    Up to three layouts are tried: the lines that the strokes form, the whole picture as one line,
    and all the strokes as one line. The layout that the network reads best is kept.
    """

    def look_along(band: Band) -> FoundLine:
        return FoundLine(band, detect(page.grey, [band], weights))

    def look_at(lines: list[list[Piece]]) -> list[FoundLine]:
        bands = [_band_around(boxes_of(line), _FIRST_FILL, page) for line in lines]
        return _without_repeats(on_all_cores(look_along, bands))

    # The rules go astray on patterned paper and on broken strokes, so other layouts compete.
    strokes = page.tall_strokes
    stroke_lines = lines_of(strokes)
    layouts = [(look_at(stroke_lines), 1.0)] if strokes else []
    is_high_enough = page.grey.height >= _DIRT_PIXELS  # or its strip would be absurdly long
    whole = [look_along(Band.of_whole(page.grey))] if is_high_enough else []
    layouts.append((whole, _WHOLE_PICTURE_WEIGHT))
    if one_line := _as_one_line(page, stroke_lines):
        layouts.append((look_at([[one_line]]), _ONE_LINE_WEIGHT))
    lines, _ = max(layouts, key=lambda each: each[1] * sum(line.score for line in each[0]))

    return lines + look_at(_lines_passed_over(strokes, lines))


def read_closely(page: Page, lines: list[FoundLine], weights: Weights) -> list[FoundLine]:
    """Read the lines again, in bands that fit their symbols, and sort them from the top."""

    def read_line(line: FoundLine) -> FoundLine:
        heights = [symbol.height / line.band.height for symbol in line.tall_symbols]
        if not heights or (len(heights) > _LONG_LINE and 0.5 < np.median(heights) < 0.8):
            return line
        boxes, (left, right, *_) = _boxes(line.tall_symbols), line.band
        looks = [
            _band_around(boxes, fill, page)._replace(left=left, right=right) for fill in _FILLS
        ]
        return FoundLine(looks[0], detect(page.grey, looks, weights))

    lines = _without_repeats(on_all_cores(read_line, lines))
    return sorted(lines, key=lambda line: float(line.band.path[:, 1].mean()))


def unread(strokes: list[Piece], lines: list[FoundLine]) -> list[Piece]:
    """The strokes that may be writing but are not in the text.

    There are two kinds: a stroke outside every symbol that is too large to be dirt, and a small
    stroke that lies where a decimal point would but was not read as one.
    """
    heights = [symbol.height for line in lines for symbol in line.tall_symbols]
    height = float(np.median(heights or [0]))
    least_size = max(_DIRT_PIXELS, _DIRT_FRACTION * height)
    large = [stroke for stroke in outside_symbols(strokes, lines) if stroke.size >= least_size]

    marks = _boxes([symbol for line in lines for symbol in line.symbols if symbol.label in MARKS])
    places = np.vstack([_boxes([]), *map(_places_of_points, lines)])
    small = [stroke for stroke in strokes if len(stroke) > 2 and stroke.size < _POINT * height]
    points = [
        each for each in small if _reaches_into(each, places) and not _reaches_into(each, marks)
    ]
    return list(dict.fromkeys(large + points))


def outside_symbols(strokes: list[Piece], lines: list[FoundLine]) -> list[Piece]:
    """The strokes that reach into the box of no symbol."""
    boxes = _boxes([symbol for line in lines for symbol in line.symbols])
    return [stroke for stroke in strokes if not _reaches_into(stroke, boxes)]


def _places_of_points(line: FoundLine) -> Array:
    """A box at the foot of the gap before each symbol, where a decimal point or comma would be."""
    left, top, right, bottom = _boxes(line.tall_symbols).T
    height = bottom - top
    centre_before = np.r_[left[:1] - 0.7 * height[:1], (left + right)[:-1] / 2]
    start, stop = np.maximum(centre_before, left - 1.5 * height), left + 0.25 * (right - left)
    return np.column_stack([start, bottom - 0.2 * height, stop, bottom + 0.3 * height])


def _reaches_into(stroke: Piece, boxes: Array) -> bool:
    """Whether the stroke's box overlaps any of the boxes."""
    left, top, right, bottom = boxes.T
    beside = (right <= stroke.left) | (left >= stroke.right)
    return not (beside | (bottom <= stroke.top) | (top >= stroke.bottom)).all()


def _lines_passed_over(strokes: list[Piece], lines: list[FoundLine]) -> list[list[Piece]]:
    """The lines of strokes that the network has not seen yet, such as those of smaller writing."""
    outside = [stroke for stroke in outside_symbols(strokes, lines) if stroke.size >= _DIRT_PIXELS]
    unseen = [stroke for stroke in outside if not any(_shows(line.band, stroke) for line in lines)]
    return [line for line in lines_of(unseen) if len(line) >= _ROW or unread(line, lines)]


def _shows(band: Band, stroke: Piece) -> bool:
    """Whether a stroke lies on a band, at a size at which the network could read it there."""
    is_on_it = band.left < stroke.x < band.right
    is_on_it &= abs(stroke.y - float(band.middle(np.array(stroke.x)))) < band.height / 2
    return is_on_it and stroke.height > _LEAST_FILL * band.height


def _as_one_line(page: Page, stroke_lines: list[list[Piece]]) -> Piece | None:
    """Join the page's strokes into one piece if they may be one line of broken symbols.

    A skipping pen breaks a digit into an upper and a lower part, which look like two lines. So the
    strokes are joined if no large vertical gap separates them, and if together they are higher than
    any of `stroke_lines`. Otherwise the result is None.
    """
    if not stroke_lines:
        return None
    highest_line = max(joined(line).height for line in stroke_lines)
    parts = [stroke for stroke in page.strokes if stroke.size >= _SMALLEST_PART * highest_line]
    parts.sort(key=lambda stroke: stroke.top)
    bottoms = np.maximum.accumulate([stroke.bottom for stroke in parts])
    gaps = [stroke.top for stroke in parts[1:]] - bottoms[:-1]
    if not parts or (gaps > _WIDEST_BREAK * highest_line).any():
        return None
    whole = joined(parts)
    return whole if whole.height > 1.1 * highest_line else None


def _without_repeats(lines: list[FoundLine]) -> list[FoundLine]:
    """Drop the lines that read the same writing as a better line.

    Two lines read the same writing if most symbols of one are centred in boxes of the other. The
    better line is the one with the higher `score`.
    """
    kept, taken = [], _boxes([])
    for line in sorted(lines, key=lambda line: -line.score):
        left, top, right, bottom = taken.T
        repeats = sum(
            ((left < each.x) & (each.x < right) & (top < each.y) & (each.y < bottom)).any()
            for each in line.symbols
        )
        if 2 * repeats <= len(line.symbols):
            kept.append(line)
            taken = np.vstack([taken, _boxes(line.symbols)])
    return kept


def _boxes(symbols: list[Detection]) -> Array:
    return np.array([symbol.box for symbol in symbols]).reshape(-1, 4)


def _band_around(boxes: Array, fill: float, page: Page) -> Band:
    """The band that follows some boxes, which are in order from the left.

    The boxes take up the fraction `fill` of the band's height.
    """
    left, top, right, bottom = boxes.T
    height = float(np.quantile(bottom - top, 0.75))
    centres = np.column_stack([left + right, top + bottom]) / 2
    span = min(_PATH_SPAN, len(boxes) // 2 + 1)
    path = np.lib.stride_tricks.sliding_window_view(centres, span, axis=0).mean(axis=2)
    margin = _SIDE_MARGIN * height
    ends = max(0, left.min() - margin), min(page.grey.width, right.max() + margin)
    return Band(*ends, height / fill, path)
