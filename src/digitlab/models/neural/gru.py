"""A gated recurrent unit that reads an image row by row, and backpropagation through time."""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import sigmoid
from digitlab.models.neural.layers import Dense, Layer


class GRU(Layer):
    """W and b take a row x, and U and c the state h. Each has three parts, side by side."""

    def __init__(self, W: Array, b: Array, U: Array, c: Array) -> None:
        self.W, self.b, self.U, self.c = W, b, U, c

    def forward(self, images: Array) -> Array:
        h: Array = np.zeros((len(images), len(self.U)), np.float32)
        self.tape = []
        for x in np.hsplit(images, images.shape[1] // len(self.W)):
            of_row, of_state = Dense(self.W, self.b), Dense(self.U, self.c)
            x1, x2, x3 = np.hsplit(of_row.forward(x), 3)
            h1, h2, h3 = np.hsplit(of_state.forward(h), 3)
            r = sigmoid(x1 + h1)  # the reset gate
            z = sigmoid(x2 + h2)  # the update gate
            n = np.tanh(x3 + r * h3)  # the candidate
            self.tape.append((of_row, of_state, h, h3, r, z, n))
            h = n + z * (h - n)
        return h

    def backward(self, d: Array) -> Array:
        """Every row uses the same weights, so their gradients add up."""
        self.gradients, by_row = [np.zeros_like(w) for w in (self.W, self.b, self.U, self.c)], []
        for of_row, of_state, h, h3, r, z, n in reversed(self.tape):
            d3 = d * (1 - z) * (1 - n * n)
            d2 = d * (h - n) * z * (1 - z)
            d1 = d3 * h3 * r * (1 - r)
            by_row.append(of_row.backward(np.hstack([d1, d2, d3])))
            d = d * z + of_state.backward(np.hstack([d1, d2, d3 * r]))
            latest = *of_row.gradients, *of_state.gradients
            self.gradients = [old + new for old, new in zip(self.gradients, latest, strict=True)]
        return np.hstack(by_row[::-1])
