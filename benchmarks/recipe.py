"""What the JAX and PyTorch sides share: starting weights, schedules, and the distortions."""

from itertools import pairwise

import numpy as np


def dense_layers(sizes, relu=True):
    """The starting (weights, biases) of each layer: He's for relu, and otherwise Glorot's."""
    return [
        _random_layer((inputs, units), fan=inputs if relu else inputs + units)
        for inputs, units in pairwise(sizes)
    ]


def _random_layer(shape, fan):
    """Weights with a variance of 2 / fan, and biases of 0."""
    weights = np.random.default_rng(shape).normal(0, (2 / fan) ** 0.5, shape)
    return np.float32(weights), np.zeros(shape[-1], "f4")


def network(pixels, hidden, classes, blocks):
    """The starting (weights, biases) of each convolution, and then of each dense layer.

    A convolution's weights have the axes (down, across, channel, filter).
    """
    convolutions = []
    side, channels = round(pixels**0.5), 1
    for filters in blocks.channels:
        for _ in range(blocks.convolutions):
            shape = blocks.kernel, blocks.kernel, channels, filters
            convolutions.append(_random_layer(shape, fan=np.prod(shape[:3])))
            side -= 0 if blocks.padding else blocks.kernel - 1
            channels = filters
        side //= 2
    return convolutions + dense_layers([side * side * channels, *hidden, classes])


def gru_layers(width, units, classes):
    """The starting (weights, biases) for a GRU's input, for its state, and of the output layer.

    They are drawn as `digitlab.RNN` draws its own. The gates are in the order reset, update, new.
    """
    shapes = (width, 3 * units), (units, 3 * units), (units, classes)
    layers = [_random_layer(shape, fan=6 * units) for shape in shapes]
    layers[0][1][units : 2 * units] = 1  # the update gate starts out keeping the state
    return layers


def fading(fade, steps):
    """What the distortions' strength is multiplied by in each step."""
    return np.float32(1 - fade * (np.arange(steps) / steps) ** 4)


def one_cycle(rate, steps):
    """The learning rate in each step."""
    return np.float32(rate * np.interp((np.arange(steps) + 0.5) / steps, [0, 0.15, 1], [0, 1, 0]))


def targets(y):
    """One-hot rows. Two classes get one column, which stands for the second."""
    one_hot = np.eye(y.max() + 1, dtype="f4")[y]
    return one_hot[:, 1:].copy() if y.max() == 1 else one_hot


def warp_fields(strength):
    """The displacement fields of digitlab's augmentation.py, for 28x28 images.

    Returns the (field, pixel) values of 1, x, y and 25 Gaussian bumps, and for each field the
    width of the range from which its random weight is drawn.
    """
    y, x = np.indices((28, 28)).reshape(2, -1) - 13.5
    centres = np.linspace(-11.2, 11.2, 5)[:, None]
    across, down = (np.exp(-(((position - centres) / 4) ** 2) / 2) for position in (x, y))
    bumps = (across[:, None] * down).reshape(25, -1)
    fields = np.float32([x**0, x, y, *(bumps / np.sqrt((bumps**2).sum(axis=0)))])
    return fields, np.float32(strength * 12**0.5 * np.array([1, 0.1, 0.1, *[1] * 25]))


def source_positions(images, mixes, fields):
    """The x and y that each pixel of a deskewed and distorted image is read from.

    They are measured from the centre. `mixes` has the fields' weights along x and along y, as
    (2, image, field). The arrays may be JAX's or PyTorch's.
    """
    one, x, y = fields[:3]
    mass = images @ one + 1e-9
    mean_x, mean_y, mean_xy, mean_yy = (images @ f / mass for f in (x, y, x * y, y * y))
    slant = ((mean_xy - mean_x * mean_y) / (mean_yy - mean_y**2 + 1e-3)).clip(-1, 1)
    across, down = x + mixes[0] @ fields, y + mixes[1] @ fields
    return across + slant[:, None] * down + mean_x[:, None], down + mean_y[:, None]
