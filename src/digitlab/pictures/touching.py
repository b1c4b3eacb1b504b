"""Parting digits that touch, and joining the strokes of one that stand side by side.

Shape alone cannot tell a 4 in two strokes from 11, or a wide 0 from two digits. So the figures of
a line are cut wherever they are thin, and the slices are grouped in the way that costs least:
a group costs more the less sure the model is of it, and the less it is shaped like a digit.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from digitlab.core.files import Array
from digitlab.pictures.pieces import Piece, joined

Judge = Callable[[list[Piece]], Array]  # the probability of each one's likeliest class

_NEAR = 0.2  # of the height: figures further apart are never one digit
_WIDEST = 2.0  # of the height: anything wider is no digit
_LONGEST = 8  # of the size: the strokes of an 8 come to less than half of that
_SLANTS = np.array([0, 0.2, -0.2, 0.4])
_SURE = 0.9  # label smoothing keeps a model's probabilities down to about this
# The costs are on the scale of the model's doubt, -log(probability).
_CUT_COST = 0.1  # for each stroke's worth of ink that a cut crosses
_GAP_COST = 1.5  # for a gap within a digit, as a share of its height
_WIDTH_COST = 0.4  # for width beyond the height
_LOWNESS_COST = 1.2  # for height below 0.85 of the line's


def digits_of(line: list[Piece], judge: Judge) -> list[Piece]:
    """The digits of a line of figures."""
    height = float(np.median([figure.height for figure in line]))
    clumps = [[line[0]]]
    for before, figure in pairwise(line):
        if before.box_gaps(figure)[1] < _NEAR * height and before.gap(figure) < _NEAR * height:
            clumps[-1].append(figure)
        else:
            clumps.append([figure])
    return [digit for clump in clumps for digit in _regrouped(clump, height, judge)]


def is_legible(digit: Piece) -> bool:
    """Not too wide for a digit, nor a blot, nor a tangle or a texture."""
    is_simple = digit.length < _LONGEST * digit.size
    return digit.width <= _WIDEST * digit.height and is_simple and not _is_blot(digit)


def _is_blot(figure: Piece) -> bool:
    rim = 1 + figure.height // 4
    is_round = figure.width > max(20, 0.75 * figure.height)
    return is_round and bool(figure.image()[rim:-rim, rim:-rim].all())


def _regrouped(clump: list[Piece], height: float, judge: Judge) -> list[Piece]:
    slices: list[Piece] = []
    parting, joining = [0.0], [0.0]  # the costs of a border before each slice, and of none
    for before, figure in zip([None, *clump], clump, strict=False):
        if before is not None:
            parting.append(0)
            joining.append(_GAP_COST * before.gap(figure) / height)
        parts, crossed = _sliced(figure)
        slices += parts
        parting += [_CUT_COST * each for each in crossed]
        joining += [0] * len(crossed)
    if len(slices) == 1:
        return slices

    height = max(height, *(figure.height for figure in clump)) if len(clump) < 3 else height

    def costs(groups: list[Piece]) -> Array:
        doubts = -np.log((judge(groups) / _SURE).clip(1e-3, 1))
        return np.asarray(doubts + [_misshapen(group, height) for group in groups])

    if len(clump) == 1 and costs(clump)[0] < min(parting[1:]) + _CUT_COST:
        return clump  # no cut could do much better
    groups = {}
    for start in range(len(slices)):
        for stop in range(start + 1, len(slices) + 1):
            group = joined(slices[start:stop])
            if stop > start + 1 and group.width > _WIDEST * height:
                break
            groups[start, stop] = group
    best: dict[int, tuple[float, list[Piece]]] = {0: (0, [])}
    for ((start, stop), group), own in zip(groups.items(), costs([*groups.values()]), strict=True):
        cost = best[start][0] + parting[start] + sum(joining[start + 1 : stop]) + own
        if stop not in best or cost < best[stop][0]:
            best[stop] = cost, [*best[start][1], group]
    return best[len(slices)][1]


def _misshapen(group: Piece, height: float) -> float:
    too_wide, too_low = group.width / group.height - 1, 0.85 - group.height / height
    return _WIDTH_COST * max(0, too_wide) + _LOWNESS_COST * max(0, too_low)


def _sliced(figure: Piece) -> tuple[list[Piece], list[float]]:
    """A wide figure in slices, and how many strokes' worth of ink each cut crosses."""
    if figure.width < 0.85 * figure.height or figure.height < 12 or _is_blot(figure):
        return [figure], []
    places = figure.columns - figure.left + np.outer(_SLANTS, figure.rows - figure.y)
    places = places.round().astype(int).clip(0, figure.width - 1)
    crossed = np.array([np.bincount(each, figure.ink, figure.width) for each in places])
    crossed = crossed / figure.stroke + np.abs(_SLANTS)[:, None]
    margin = 1 + int(0.17 * figure.height)
    crossed[:, :margin] = crossed[:, -margin:] = np.inf
    cuts = []
    while crossed.min() < 4.5:
        slant, place = np.unravel_index(crossed.argmin(), crossed.shape)
        rows = np.sort(figure.rows[places[slant] == place])
        further = np.sum(np.diff(rows) > 2)  # two digits seldom touch in more than one place
        cuts.append((int(place), int(slant), float(crossed[slant, place] + 3 * further)))
        crossed[:, max(0, place - margin) : place + margin] = np.inf
    slices, costs, rest = [], [], np.ones(len(figure), bool)
    for at, slanted, cost in sorted(cuts):
        left = rest & (places[slanted] < at)
        if left.any() and (rest & ~left).any():
            slices.append(figure.part(left))
            costs.append(cost)
            rest &= ~left
    return [*slices, figure.part(rest)], costs
