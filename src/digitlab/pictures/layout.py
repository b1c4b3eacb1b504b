"""Which pieces of ink make a digit, and in which order the digits are read."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.pictures.ink import Ink
from digitlab.pictures.pieces import Piece, joined, pieces_of, spread

_SMALLEST_DIGIT = 0.02  # of the picture's longer side, or 14 pixels: anything less is a speck
_FULL = 0.6  # of the usual height: a lower piece is part of a digit, or a stray mark
_MOST_PIECES = 3000  # more are a texture


class Layout(NamedTuple):
    """A figure is one digit, unless it touches the next or is one stroke of two side by side."""

    lines: list[list[Piece]]  # of figures
    strays: list[Piece]  # marks that are too large to pass over in silence


def lay_out(ink: Ink, frames: list[Piece]) -> Layout:
    """Where there are `frames` with writing in them, the rest is the form's print."""
    shape = ink.amount.shape
    pieces = _strokes(ink)
    if len(pieces) > _MOST_PIECES:
        return Layout([], [joined(pieces)])
    outside = [p for p in pieces if frames and all(max(p.box_gaps(f)) >= 0 for f in frames)]
    pieces = [piece for piece in pieces if piece not in outside]
    smallest = max(4, min(14, _SMALLEST_DIGIT * max(shape)))
    if not (large := [p for p in pieces if p.height >= smallest and p.size >= 2 * p.stroke]):
        return Layout([], [piece for piece in pieces if piece.size > 3 * smallest])

    rings = [p for p in large if any(_is_around(p, other) for other in large)]
    pieces, large = ([p for p in each if p not in rings] for each in (pieces, large))
    foreign = _foreign(large, shape)
    pieces, large = ([p for p in each if p not in foreign] for each in (pieces, large))
    figures, rest, height = _figures(pieces, _usual_height(large))
    lines = _in_lines(figures, height)
    # What the picture's edge cuts off is scenery, unless it has room for a digit.
    strays = [p for p in rest + outside if not p.touches_edge(shape)]
    strays = [p for p in strays if p.size > 0.3 * height or _is_point(p, lines, height)]
    strays += [
        p for p in foreign if min(p.height, p.width) > _FULL * height or not p.touches_edge(shape)
    ]
    return Layout(lines, strays)


def _strokes(ink: Ink) -> list[Piece]:
    """The pieces that a pen made, scaled so that a stroke's ink is 1 even where it pales."""
    amount, floor = ink
    pieces = pieces_of(amount, amount > floor)
    large = [p for p in pieces if p.size >= max(4, _SMALLEST_DIGIT * max(amount.shape))]
    large = [p for p in large if p.size >= 3 * p.stroke] or large or pieces
    inner = [p for p in large if not p.touches_edge(amount.shape)]  # a table is darker than a pen
    heaviest = max(large, key=lambda piece: float(piece.ink.sum()), default=None)
    if heaviest is None:
        return []
    pen = max(_darkness(piece) for piece in [heaviest, *inner])
    if pen < 1.25 * floor:
        return []
    reach = 1 + int(heaviest.part(heaviest.ink > 0.5 * _darkness(heaviest)).stroke)
    nearby = spread(amount, min(reach, 2 + max(amount.shape) // 20))
    scaled = (amount / np.maximum(0.85 * nearby, 0.3 * pen)).clip(0, 1)
    mask = np.zeros(amount.shape, bool)
    for piece in pieces:
        mask[piece.rows, piece.columns] = piece.ink.max() > max(0.3 * pen, 1.25 * floor)
    return [  # pale shadows and ruled lines run off the picture
        piece
        for piece in pieces_of(scaled, mask & (scaled > 0.3))
        if not piece.touches_edge(mask.shape) or amount[piece.rows, piece.columns].max() > 0.6 * pen
    ]


def _darkness(piece: Piece) -> float:
    rank = len(piece) * 19 // 20
    return float(np.partition(piece.ink, rank)[rank])


def _usual_height(pieces: list[Piece]) -> float:
    """The median, in which a piece counts by the length of its strokes."""
    pieces = sorted(pieces, key=lambda piece: piece.height)
    lengths = np.cumsum([piece.length for piece in pieces])
    return pieces[int(np.searchsorted(lengths, 0.55 * lengths[-1]))].height


def _is_around(ring: Piece, piece: Piece) -> bool:
    """Whether it is a circle or a box that was drawn around a digit."""
    return 0.25 * ring.height < piece.height > 4 * piece.stroke and ring.encloses(piece)


def _foreign(pieces: list[Piece], shape: tuple[int, ...]) -> list[Piece]:
    """What cannot be writing, beside the pieces that can: a sheet's edge, a margin, a thumb."""
    if len(pieces) < 2:
        return []
    slender = [p for p in pieces if p.height > 4 * p.stroke]
    curved = [p for p in slender if p.length > 1.35 * np.hypot(p.height, p.width)]
    inner = [p for p in slender if not p.touches_edge(shape) and p.height > 0.04 * max(shape)]
    bent = [p for p in inner if p.width > 2 * p.stroke]
    if not (sure := [p for p in curved if p in inner] or bent or inner or curved):
        return []
    height = _usual_height(sure)
    writing = [p for p in sure if p.height >= _FULL * height]
    stroke = float(np.median([p.stroke for p in writing]))

    def is_foreign(piece: Piece) -> bool:
        overshoot = min(min(p.top - piece.top, piece.bottom - p.bottom) for p in writing)
        if (
            piece.width < 1.5 * piece.stroke + 1
            and overshoot > 0.06 * height
            and piece.height > 1.25 * height
        ):
            return True  # as straight and as upright as only a ruler draws
        at_edge = piece.touches_edge(shape)
        others = (writing if len(writing) < 3 else []) if at_edge else inner
        close = (p for p in others if p is not piece and max(piece.box_gaps(p)) < 2.5 * stroke)
        if piece.size < 5 * height and any(piece.gap(p) < 2.5 * stroke for p in close):
            return False  # it may be the stem of a broken digit
        if at_edge and (piece.width > 3 * height or piece.stroke > 2.5 * stroke):
            return True
        return piece.height > (3 if piece in curved and piece in inner else 1.7) * height

    foreign = list(filter(is_foreign, pieces))
    return foreign if len(foreign) < len(pieces) else []


def _figures(pieces: list[Piece], height: float) -> tuple[list[Piece], list[Piece], float]:
    """Join the pieces of each digit. Also return those left over, and the digits' height."""
    parts = [piece for piece in pieces if piece.size >= 0.3 * height]
    rest = [piece for piece in pieces if piece.size < 0.3 * height]
    # In a picture of one digit or one line, the usual height may be that of half a digit.
    span = joined(parts).height / height
    alone = len(parts) < 4 or span < (3 if len(parts) < 9 else 2.1)
    figures = parts
    for _ in range(2):  # what was joined shows the height better
        figures = _mended(figures, height, np.inf if alone else 1.4 * height)
        height = _usual_height(figures)
    rest += [figure for figure in figures if figure.height < _FULL * height]
    figures = [figure for figure in figures if figure.height >= _FULL * height]

    waiting, rest = sorted(rest, key=len, reverse=True), []
    for piece in waiting:
        if (host := _host(piece, figures, height)) is None:
            rest.append(piece)
        else:
            figures[figures.index(host)] = joined([host, piece])
    low = [piece for piece in rest if 0.35 * height < piece.height > piece.width / 1.5]
    small = [piece for piece in low if _has_company(piece, figures + low, height)]
    return figures + small, [piece for piece in rest if piece not in small], height


def _mended(parts: list[Piece], height: float, tallest: float) -> list[Piece]:
    """Join the parts that only a break in a stroke keeps apart, the narrowest break first."""
    boxes = np.array([(part.top, part.left, part.bottom, part.right) for part in parts])
    apart = (boxes[:, None, :2] - boxes[None, :, 2:]).max(axis=2)
    near = np.maximum(apart, apart.T) < 0.3 * np.array([part.size for part in parts])
    pairs = [(parts[one], parts[other]) for one, other in np.argwhere(np.tril(near | near.T, -1))]
    figure = {part: part for part in parts}
    for gap, *pair in sorted(((a.gap(b), a, b) for a, b in pairs), key=lambda each: each[0]):
        one, other = (figure[part] for part in pair)
        if one is other:
            continue
        both, (down, across) = joined([one, other]), one.box_gaps(other)
        side_by_side = -down > 0.5 * both.height and -across < 0.9 * min(one.width, other.width)
        fits = (
            both.height <= tallest
            and both.width < 1.5 * max(height, both.height)
            and not side_by_side
        )
        squat = all(1.2 * each.height < each.width < 4 * each.height for each in (one, other))
        widest = (
            0.3 * both.height
            if squat
            else min(0.13 * max(height, both.height), 0.25 * max(one.size, other.size))
        )
        if fits and gap < widest:
            figure = {part: both if old in (one, other) else old for part, old in figure.items()}
    return list(dict.fromkeys(figure.values()))


def _host(piece: Piece, figures: list[Piece], height: float) -> Piece | None:
    """The figure that a small piece belongs to. The longer it is, the further off it may lie."""
    reach = min(0.35 * height, max(piece.size, 0.05 * height))
    near = {f: piece.gap(f) for f in figures if max(piece.box_gaps(f)) < reach}

    def belongs(figure: Piece) -> bool:
        down, across = piece.box_gaps(figure)
        flat = piece.width > 1.5 * piece.height
        if near[figure] < 0.1 * height:
            return piece.width < 1.5 * height
        if flat and down > -piece.height and piece.y > figure.y:  # an underline
            return False
        inside = across < -0.3 * piece.width
        is_bar = flat and piece.y < figure.y - 0.2 * figure.height and piece.x > figure.x
        return near[figure] < reach and piece.width < 1.2 * height and (inside or is_bar)

    # The bar of a 5 may end nearer to the next digit than it starts to its own.
    return min(
        filter(belongs, near), key=lambda f: near[f] + 0.1 * height * (f.x > piece.x), default=None
    )


def _has_company(piece: Piece, others: list[Piece], height: float) -> bool:
    """Whether a small piece stands in a line, as a small digit would, and has a digit's length."""
    gaps = (piece.box_gaps(other) for other in others if other is not piece)
    in_line = any(down < -0.6 * piece.height and across < 1.5 * height for down, across in gaps)
    return in_line and piece.length > 0.7 * height


def _is_point(piece: Piece, lines: list[list[Piece]], height: float) -> bool:
    """Whether a dot or dash stands between two digits: 3.14 must not pass for 314."""
    return any(
        before.x < piece.x < after.x and abs(piece.y - before.y - 0.2 * height) < 0.5 * height
        for line in lines
        for before, after in pairwise(line)
        if piece.size > before.stroke
    )


def _in_lines(figures: list[Piece], height: float) -> list[list[Piece]]:
    """Each figure goes on the line that ends nearest to its own level."""
    slope = _slope(np.array([(f.x, f.y) for f in figures]), height)

    def level(some: list[Piece]) -> float:
        return sum(figure.y - slope * figure.x for figure in some) / len(some)

    lines: list[list[Piece]] = []
    for figure in sorted(figures, key=lambda figure: figure.x):
        misses = [abs(level(line[-2:]) - level([figure])) for line in lines]
        if misses and min(misses) < 0.65 * max(height, figure.height):
            lines[int(np.argmin(misses))].append(figure)
        else:
            lines.append([figure])
    return sorted(lines, key=level)


def _slope(centres: Array, height: float) -> float:
    """That of the lines of writing: the median from each figure to its neighbour on the right."""
    across, down = (centres[None, :, axis] - centres[:, None, axis] for axis in (0, 1))
    beside = (np.abs(down) < 0.5 * across) & (across > 0.3 * height)
    distance = np.where(beside, np.hypot(across, 2 * down), np.inf)
    pairs = np.flatnonzero(beside.any(axis=1)), distance.argmin(axis=1)[beside.any(axis=1)]
    return float(np.median(down[pairs] / across[pairs])) if len(pairs[0]) > 1 else 0.0
