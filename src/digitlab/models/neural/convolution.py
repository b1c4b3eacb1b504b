"""The layers that only a CNN has: convolution and pooling, forward and backward.

Their arrays have a row for each pixel of each image, and a column for each channel. As in
layers.py, `backward` takes d, the derivative of the loss with respect to the layer's output. It
returns the derivative with respect to the layer's input, and keeps its parameters' `gradients`.
"""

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
    """A convolution without biases: a dense layer on each patch. Each column of W is a filter.

    `patches` (im2col) writes each patch of the images as a row. `overlaid` (col2im) does the
    reverse: it adds each row to the pixels of its patch.
    """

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
    """2x2 max pooling. Only the largest pixel of a square gets a gradient; in a tie, the first."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, z: Array) -> Array:
        a, b, c, d = corners(z, self.shape)  # each square's upper two pixels, then its lower two
        upper, lower = np.maximum(a, b), np.maximum(c, d)
        self.winner = np.where(lower > upper, 2 + (d > c), b > a)  # 0 to 3, for a to d
        return np.maximum(upper, lower)

    def backward(self, d: Array) -> Array:
        """Send each square's derivative to its largest pixel. The other three pixels get 0."""
        return from_corners([d * (self.winner == k) for k in range(4)], self.shape)


class Shift(Layer):
    """Adds a convolution's biases. It is a layer of its own so that pooling can go before it."""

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
    """Regroups the values into rows of `columns`: a row for each image, or one for each pixel."""

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def forward(self, x: Array) -> Array:
        self.shape = x.shape
        return x.reshape(-1, self.columns)

    def backward(self, d: Array) -> Array:
        return d.reshape(self.shape)


def with_early_pooling(layers: list[Layer], pool: Pool) -> list[Layer]:
    """Append `pool` to the layers, but put it before any final layers that commute with it.

    For example, pooling before relu gives the same result as pooling after it. Relu then has only a
    quarter of the work.
    """
    position = len(layers)
    while position and layers[position - 1].commutes_with_pooling():
        position -= 1
    return [*layers[:position], pool, *layers[position:]]
