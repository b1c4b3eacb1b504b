"""What the JAX and PyTorch sides share: starting weights, the schedule and the warps' fields."""

from itertools import pairwise

import numpy as np


def layers(sizes, relu=True):
    return [_layer((a, b), a if relu else a + b) for a, b in pairwise(sizes)]


def _layer(shape, inputs):
    weights = np.random.default_rng(shape).normal(0, (2 / inputs) ** 0.5, shape)
    return np.float32(weights), np.zeros(shape[-1], "f4")


def network(pixels, hidden, classes, blocks):
    """The filters, as (down, across, channel, filter), and then the dense layers."""
    filters, side, given = [], round(pixels**0.5), 1
    for channels in blocks.channels:
        for _ in range(blocks.convolutions):
            shape = blocks.kernel, blocks.kernel, given, channels
            filters.append(_layer(shape, np.prod(shape[:3])))
            side, given = side - (0 if blocks.padding else blocks.kernel - 1), channels
        side //= 2
    return filters + layers([side * side * given, *hidden, classes])


def fading(fade, steps):
    return np.float32(1 - fade * (np.arange(steps) / steps) ** 4)


def one_cycle(rate, steps):
    return np.float32(rate * np.interp((np.arange(steps) + 0.5) / steps, [0, 0.15, 1], [0, 1, 0]))


def targets(y):
    return np.eye(y.max() + 1, dtype="f4")[y][:, 1 if y.max() == 1 else 0 :].copy()


def warp_fields(strength):
    """For 28x28 images: the fields 1, x, y and 25 bumps, and the spread of each one's weight."""
    y, x = np.indices((28, 28)).reshape(2, -1) - 13.5
    across, down = (
        np.exp(-(((at - np.linspace(-11.2, 11.2, 5)[:, None]) / 4) ** 2) / 2) for at in (x, y)
    )
    bumps = (across[:, None] * down).reshape(25, -1)
    fields = np.float32([x**0, x, y, *(bumps / np.sqrt((bumps**2).sum(axis=0)))])
    return fields, np.float32(strength * 12**0.5 * np.array([1, 0.1, 0.1, *[1] * 25]))


def places(images, mixes, fields):
    """Where each pixel is read from, measured from the centre. For JAX's and PyTorch's arrays."""
    one, x, y = fields[:3]
    mass = images @ one + 1e-9
    mean_x, mean_y, mean_xy, mean_yy = (images @ f / mass for f in (x, y, x * y, y * y))
    slant = ((mean_xy - mean_x * mean_y) / (mean_yy - mean_y**2 + 1e-3)).clip(-1, 1)
    across, down = x + mixes[0] @ fields, y + mixes[1] @ fields
    return across + slant[:, None] * down + mean_x[:, None], down + mean_y[:, None]
