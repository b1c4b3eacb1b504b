"""The layer of the RNN: a gated recurrent unit (GRU), with backpropagation through time.

It reads an image as a sequence of rows x, from top to bottom, and returns its last state h. The
suffixes 1, 2 and 3 stand for the reset gate r, the update gate z and the candidate state n.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import sigmoid
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.parameters import Start, bias, parameter


class GRU(Layer):
    """A GRU with a state h of `units` values, for image rows x of `width` pixels.

    W and b act on x, and U and c on h. Each has three parts side by side: for the reset gate, the
    update gate and the candidate state.
    """

    def __init__(self, width: int, units: int, start: Start) -> None:
        self.W = parameter((width, 3 * units), start, penalised=True)
        # The update gate's biases start at 1, so that at first most of the old state is kept.
        self.b = bias(3 * units, np.repeat([0, 1, 0], units))
        self.U = parameter((units, 3 * units), start, penalised=True)
        self.c = bias(3 * units)

    def forward(self, images: Array) -> Array:
        h: Array = np.zeros((len(images), len(self.U)), np.float32)
        self.saved_steps = []  # what `backward` needs of each row
        for x in np.hsplit(images, images.shape[1] // len(self.W)):
            x1, x2, x3 = np.hsplit(x @ self.W + self.b, 3)
            h1, h2, h3 = np.hsplit(h @ self.U + self.c, 3)
            r = sigmoid(x1 + h1)  # the reset gate
            z = sigmoid(x2 + h2)  # the update gate
            n = np.tanh(x3 + r * h3)  # the candidate
            self.saved_steps.append((x, h, h3, r, z, n))
            h = n + z * (h - n)
        return h

    def backward(self, d: Array) -> Array:
        """Backpropagate d, the loss's derivative with respect to the last state, through the rows.

        All rows use the same weights, so their gradients add up. d1, d2 and d3 are the derivatives
        with respect to the inputs of the two sigmoids and the tanh.
        """
        self.gradients = {name: np.zeros_like(getattr(self, name)) for name in ("W", "b", "U", "c")}
        input_derivatives = []
        for x, h, h3, r, z, n in reversed(self.saved_steps):
            d3 = d * (1 - z) * (1 - n * n)
            d2 = d * (h - n) * z * (1 - z)
            d1 = d3 * h3 * r * (1 - r)
            dx = np.hstack([d1, d2, d3])  # the derivative with respect to x @ W + b
            of_this_row = {"W": x.T @ dx, "b": dx.sum(axis=0)}
            input_derivatives.append(dx @ self.W.T)
            through_update_gate = d * z
            dh = np.hstack([d1, d2, d3 * r])  # the derivative with respect to h @ U + c
            of_this_row |= {"U": h.T @ dh, "c": dh.sum(axis=0)}
            d = through_update_gate + dh @ self.U.T
            self.gradients = {name: self.gradients[name] + g for name, g in of_this_row.items()}
        return np.hstack(input_derivatives[::-1])
