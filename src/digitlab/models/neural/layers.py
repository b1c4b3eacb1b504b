"""Backpropagation. Every array has a row for each image of the batch.

A layer's `backward` is given d, the loss's derivative by what its `forward` returned. It returns
the derivative by what `forward` was given, and keeps those by its own weights in `gradients`.
But for their sign, Study B's d2 is a loss's `slope`, and its d1 what `Activate.backward` returns.
"""

from collections.abc import Callable, Sequence

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import uniform
from digitlab.models.neural.activations import Activation


class Layer:
    forward: Callable[..., Array]
    backward: Callable[..., Array]
    gradients: Sequence[Array] = ()


class Dense(Layer):
    def __init__(self, W: Array, b: Array) -> None:
        self.W, self.b = W, b

    def forward(self, x: Array) -> Array:
        self.x = x
        return x @ self.W + self.b

    def backward(self, d: Array) -> Array:
        self.gradients = self.x.T @ d, d.sum(axis=0)
        return d @ self.W.T


class Activate(Layer):
    def __init__(self, f: Activation) -> None:
        self.f = f

    def forward(self, z: Array) -> Array:
        self.z, self.h = z, self.f.value(z)
        return self.h

    def backward(self, d: Array) -> Array:
        return d * self.f.slope(self.z, self.h)


class Dropout(Layer):
    """Silences a random share of the units in step t, and scales the others up to make good."""

    def __init__(self, share: float, seed: int, t: Array) -> None:
        self.share, self.seed, self.t = share, seed, t

    def forward(self, h: Array) -> Array:
        self.kept = (uniform(h.shape, self.seed, self.t) >= self.share) / (1 - self.share)
        return h * self.kept

    def backward(self, d: Array) -> Array:
        return d * self.kept


def forward(layers: Sequence[Layer], x: Array) -> Array:
    for layer in layers:
        x = layer.forward(x)
    return x


def backward(layers: Sequence[Layer], d: Array) -> list[Array]:
    """The gradients of all the weights and biases, in the layers' order."""
    for layer in reversed(layers):
        d = layer.backward(d)
    return [gradient for layer in layers for gradient in layer.gradients]
