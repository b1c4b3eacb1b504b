"""Resampling images: deskewing, and the random distortions that augment the training rows.

Output pixel p, measured from the centre, is read from the place deskew(p + displacement(p)), by
bilinear interpolation. A displacement is a random mix of a few fixed fields: 1, x and y make it
affine, and a grid of Gaussian bumps makes it elastic.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inlined, inner, kernel
from digitlab.models.kernels.lanes import (
    NARROW,
    WIDE,
    Lanes,
    floor,
    gather_pairs,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
    zeros,
)
from digitlab.models.kernels.pixels import START, Pixels, pixels_of, read_image
from digitlab.models.kernels.products import aligned_zeros, product, round_up
from digitlab.models.kernels.team import Member, my_share, team_size, together

LEAST_INK, LEAST_VARIANCE = 1e-9, 1e-3  # so that a blank or flat image has a slant of 0
_BUMPS = 5  # along each axis
_X, _Y = 1, 2  # rows of the fields
_GROUP = 5  # images whose displacements come from one matrix product


class _Room(NamedTuple):
    """Each thread's scratch space."""

    flat: Array  # (thread, 1, START + pixel)
    framed: Array  # (thread, row, column): the image inside a blank border
    moves: Array  # (thread, 2 * image in the group + axis, pixel)


@cache
def fields_of(height: int, width: int) -> Array:
    """(field, pixel): 1, x, y, then the bumps, scaled so that their squares sum to 1."""
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    centres = np.linspace(-0.4, 0.4, _BUMPS)[:, None]
    across, down = (np.exp(-(((at - centres) * 7) ** 2) / 2) for at in (x / width, y / height))
    bumps = (across[:, None] * down).reshape(_BUMPS**2, -1)
    fields = aligned_zeros(3 + _BUMPS**2, round_up(height * width, WIDE))
    fields[:, : height * width] = [x**0, x, y, *(bumps / np.sqrt((bumps**2).sum(axis=0)))]
    return fields


def random_mixes(
    random: np.random.Generator, count: int, shape: tuple[int, int], affine: float, elastic: float
) -> Array:
    """(image, axis, field): how much of each field moves each image along x and along y.

    At strength 1 the standard deviations are 10% for stretch and shear, and a 28th of the image's
    side for the shift and for the elastic displacement.
    """
    pixel = max(shape) / 28
    spreads = [affine * pixel, affine / 10, affine / 10, *[elastic * pixel] * _BUMPS**2]
    uniform = random.random((count, 2, 3 + _BUMPS**2), np.float32)
    return (uniform - np.float32(0.5)) * (np.float32(12**0.5) * np.array(spreads, np.float32))


def warp(pixels: Pixels, shape: tuple[int, int], deskew: bool, mixes: Array | None) -> Pixels:
    """New float images: distorted by `mixes` if there are any, and made upright if asked."""
    count, fields = len(pixels.rows), fields_of(*shape)
    mixes = np.zeros((count, 2, 1), np.float32) if mixes is None else mixes
    team = team_size(count * fields.shape[1], 1e5)
    room = _Room(
        aligned_zeros(team, 1, START + fields.shape[1]),
        aligned_zeros(team, shape[0] + 3, shape[1] + 3),
        aligned_zeros(team, 2 * _GROUP, fields.shape[1]),
    )
    out = np.empty((count, shape[0] * shape[1]), np.float32)
    together(team, _warp, pixels, deskew, mixes.reshape(2 * count, -1), fields, room, out)
    return pixels_of(out, np.arange(count))


@kernel
def _warp(
    member: Member,
    pixels: Pixels,
    deskew: bool,
    mixes: Array,
    fields: Array,
    room: _Room,
    out: Array,
) -> None:
    flat, framed, moves = room.flat[member.rank], room.framed[member.rank], room.moves[member.rank]
    height, width = framed.shape[0] - 3, framed.shape[1] - 3
    first, last = my_share(member, len(out))
    for i in range(first, last):
        slot = 2 * ((i - first) % _GROUP)
        if slot == 0:
            group = mixes[2 * i : 2 * min(i + _GROUP, last), :]
            product(group, fields[:, : fields.shape[1]], moves[:, : fields.shape[1]])
        read_image(pixels, i, flat, 0)
        for row in range(height):
            _copy(flat[0, START + row * width :], framed[1 + row, 1 : 1 + width])
        centre_x, centre_y, slant = _moments(flat, fields) if deskew else (0.0, 0.0, 0.0)
        centre_x, centre_y = centre_x + (width + 1) / 2, centre_y + (height + 1) / 2
        for at in range(0, height * width, NARROW):
            x = load(fields, _X, at, NARROW) + load(moves, slot, at, NARROW)
            y = load(fields, _Y, at, NARROW) + load(moves, slot + 1, at, NARROW)
            store(moves, slot, at, _sample(framed, x + slant * y + centre_x, y + centre_y))
        _copy(moves[slot], out[i])


@inlined
def _copy(values: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = values[j]


@inner
def _moments(flat: Array, fields: Array) -> tuple[float, float, float]:
    """The ink's centre of mass, and its slant cov(x, y) / var(y)."""
    mass = sum_x = sum_y = sum_xy = sum_yy = zeros(NARROW)
    for at in range(0, fields.shape[1], NARROW):
        ink = maximum(load(flat, 0, START + at, NARROW), 0.0)
        x, y = load(fields, _X, at, NARROW), load(fields, _Y, at, NARROW)
        mass, sum_x, sum_y = mass + ink, sum_x + ink * x, sum_y + ink * y
        sum_xy, sum_yy = sum_xy + ink * y * x, sum_yy + ink * y * y
    weight = total(mass) + LEAST_INK
    centre_x, centre_y = total(sum_x) / weight, total(sum_y) / weight
    covariance = total(sum_xy) / weight - centre_x * centre_y
    variance = total(sum_yy) / weight - centre_y * centre_y
    return centre_x, centre_y, min(max(covariance / (variance + LEAST_VARIANCE), -1.0), 1.0)


@inlined
def _sample(framed: Array, x: Lanes, y: Lanes) -> Lanes:
    """Bilinear interpolation. Places outside the frame, and NaN, read as its blank border."""
    rows, pitch = framed.shape
    x, y = minimum(pitch - 2, maximum(0.0, x)), minimum(rows - 2, maximum(0.0, y))
    left, top = floor(x), floor(y)
    corner = multiply_add(top, pitch, left)
    top_left, top_right = gather_pairs(framed, corner)
    low_left, low_right = gather_pairs(framed, corner + pitch)
    upper = multiply_add(x - left, top_right - top_left, top_left)
    lower = multiply_add(x - left, low_right - low_left, low_left)
    return multiply_add(y - top, lower - upper, upper)
