"""The CNN's own layers. Their arrays have a row for each pixel, and a column for each channel."""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import (
    Shape,
    Window,
    corners,
    from_corners,
    overlaid,
    patches,
)
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.parameters import Init, bias, parameter


class Convolve(Layer):
    """A dense layer on each patch of an image. Each column of W is a filter."""

    def __init__(self, window: Window, channels: int, filters: int, init: Init) -> None:
        self.window = window
        self.W = parameter((window.kernel**2 * channels, filters), init.weights, penalised=True)

    def forward(self, x: Array) -> Array:
        self.patches = patches(x, self.window)
        return self.patches @ self.W

    def backward(self, d: Array) -> Array:
        self.gradients = {"W": self.patches.T @ d}
        return overlaid(d @ self.W.T, self.window)


class Pool(Layer):
    """The largest of each 2x2 square. Only that pixel gets a gradient; of equal ones, the first."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, z: Array) -> Array:
        a, b, c, d = corners(z, self.shape)
        upper, lower = np.maximum(a, b), np.maximum(c, d)
        self.winner = np.where(lower > upper, 2 + (d > c), b > a)
        return np.maximum(upper, lower)

    def backward(self, d: Array) -> Array:
        return from_corners([d * (self.winner == k) for k in range(4)], self.shape)


class Shift(Layer):
    """A convolution's biases."""

    def __init__(self, filters: int, init: Init) -> None:
        self.b = bias(filters, init.biases, init.trains_biases)

    def forward(self, z: Array) -> Array:
        return z + self.b

    def backward(self, d: Array) -> Array:
        self.gradients = {"b": d.sum(axis=0)}
        return d

    def commutes_with_pooling(self) -> bool:
        return True


class Reshape(Layer):
    """Between a row for each image and a row for each pixel."""

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x.reshape(-1, self.columns)

    def backward(self, d: Array) -> Array:
        return d.reshape(self.shape)


def with_early_pooling(layers: list[Layer], pool: Pool) -> list[Layer]:
    """The same function as `[*layers, pool]`. Any layer after `pool` has a quarter of the work."""
    place = len(layers)
    while place and layers[place - 1].commutes_with_pooling():
        place -= 1
    return [*layers[:place], pool, *layers[place:]]
