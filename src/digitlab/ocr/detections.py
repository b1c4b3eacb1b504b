"""From the network's answers at each position of a line to the line's symbols.

A "look" is one run of the network along a line, at one scale. Several neighbouring positions of a
look see the same symbol, and so do the positions of other looks. Each of those positions casts a
"vote", which is its class probabilities and a box. Votes whose boxes share a centre are merged into
one detection.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from digitlab.core.files import Array
from digitlab.ocr.recognizer import CLASSES, MARKS, Positions, Weights, scan
from digitlab.ocr.strips import Band, cut_strip
from digitlab.pictures.pieces import Box

_IS_MARK = np.isin(CLASSES, list(MARKS))
_LEAST_PRESENCE = 0.01  # a position at which a symbol is less probable is passed over
# Two boxes are of one symbol if their centres are closer than both of these.
_SAME_CENTRE_PIXELS = 3.5  # of the strip
_SAME_CENTRE_WIDTHS = 0.35  # of the more probable box


class Votes(NamedTuple):
    """The positions of one look that may show a symbol. Each array has a row for each."""

    probabilities: Array
    boxes: Array  # centre x, centre y, width and height, in the picture's pixels
    may_lead: Array  # whether the position may start a detection of its own


class Detection(NamedTuple):
    """A place where there may be a symbol. Lengths are in the picture's pixels."""

    probabilities: Array  # of each of `CLASSES`, the first of which is "no symbol"
    x: float  # of the centre
    y: float
    width: float
    height: float

    @property
    def label(self) -> str:
        """The likeliest symbol, or "" if it is likelier that there is none."""
        if self.probabilities[0] > 0.5:
            return ""
        return CLASSES[1 + int(self.probabilities[1:].argmax())]

    @property
    def probability(self) -> float:
        """The probability that `label` is right."""
        return float(self.probabilities[CLASSES.index(self.label)])

    @property
    def box(self) -> Box:
        across, down = self.width / 2, self.height / 2
        return self.x - across, self.y - down, self.x + across, self.y + down


def detect(grey: Image.Image, looks: list[Band], weights: Weights) -> list[Detection]:
    """The detections along a line, from left to right. `looks` are bands of that same line.

    A detection's probabilities are the mean over the looks, so it is sure only if they agree.
    """
    scans = [scan(cut_strip(grey, band), weights) for band in looks]
    detections = []
    # A point may stand under a slanted digit, so marks and other symbols are sought apart.
    for classes in _IS_MARK, ~_IS_MARK:
        votes = [_votes(each, band, classes) for each, band in zip(scans, looks, strict=True)]
        detections += _joined(votes, least_reach=_SAME_CENTRE_PIXELS / looks[0].zoom)
    return sorted(detections, key=lambda detection: detection.x)


def _votes(positions: Positions, band: Band, classes: Array) -> Votes:
    """Keep the positions of one look at which a symbol may be centred.

    `classes` is a mask of the classes that are sought. The probability of the other classes is
    counted as "no symbol".
    """
    probabilities = positions.probabilities * classes
    presence = probabilities[:, 1:].sum(axis=1)
    probabilities[:, 0] = 1 - presence
    # A symbol's probability fades to either side of its centre. So that this fading is not taken
    # for another symbol, only a local peak or a high value may start a detection.
    beside = np.pad(presence, 1)
    may_lead = (presence >= np.maximum(beside[:-2], beside[2:])) | (presence > 0.7)
    kept = presence > _LEAST_PRESENCE
    boxes = band.to_picture(positions.boxes[kept])
    boxes[:, 2:] = boxes[:, 2:].clip(1)
    return Votes(probabilities[kept], boxes, may_lead[kept])


def _joined(votes: list[Votes], least_reach: float) -> list[Detection]:
    """Merge the votes of all looks into detections, by non-maximum suppression.

    The surest vote that is still free becomes a leader. It takes all the free votes whose centres
    are near its own, or within `least_reach` pixels. Their detection averages the surest of them
    from each look.
    """
    probabilities, boxes, may_lead = map(np.concatenate, zip(*votes, strict=True))
    look = np.repeat(np.arange(len(votes)), [len(each.boxes) for each in votes])
    detections, free = [], np.ones(len(boxes), bool)
    for leader in np.argsort(probabilities[:, 0], stable=True):
        if not (free[leader] and may_lead[leader]):
            continue
        reach = max(least_reach, _SAME_CENTRE_WIDTHS * boxes[leader, 2])
        members = np.flatnonzero(free & (abs(boxes[:, 0] - boxes[leader, 0]) < reach))
        free[members] = False
        members = members[np.argsort(probabilities[members, 0], stable=True)]
        best = members[np.unique(look[members], return_index=True)[1]]  # one from each look
        mean = probabilities[best].sum(axis=0) / len(votes)
        mean[0] += 1 - len(best) / len(votes)  # a look without a vote saw no symbol
        presence = 1 - probabilities[best, 0]
        detections.append(Detection(mean, *(presence @ boxes[best] / presence.sum()).tolist()))
    return detections
