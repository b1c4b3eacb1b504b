"""The layers that networks are built from, each with its forward pass and its backpropagation.

Every array has a row for each image of the batch. Backpropagation starts from the `derivative` of a
loss in losses.py. A layer's `backward` takes d, the derivative of the loss with respect to the
layer's output, and returns the derivative with respect to the layer's input.
"""

from collections.abc import Callable, Mapping

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import uniform
from digitlab.models.neural.activations import ACTIVATIONS, commutes_with_max
from digitlab.models.neural.parameters import Init, bias, parameter, running_state


class Layer:
    """The base class. A layer declares its arrays in `__init__`, and has two methods.

    `forward` returns the layer's output. `backward` is given d, the derivative of the loss with
    respect to that output, and returns the derivative with respect to the layer's input. It also
    puts the gradient of each of its parameters into `gradients`, under the parameter's name.

    A layer is made anew for each batch. Only the arrays that it declares, with `parameter`, `bias`
    or `running_state`, keep their values from one batch to the next.
    """

    forward: Callable[..., Array]
    backward: Callable[..., Array]
    gradients: Mapping[str, Array] = {}
    training = False  # true in a training step, and false in prediction
    t: Array  # in training, the number of the step, counted from 1

    def commutes_with_pooling(self) -> bool:
        """Whether max pooling before this layer gives the same as max pooling after it."""
        return False

    def __str__(self) -> str:
        return type(self).__name__


class Dense(Layer):
    def __init__(self, inputs: int, units: int, init: Init) -> None:
        self.W = parameter((inputs, units), init.weights, penalised=True)
        self.b = bias(units, init.biases, init.trains_biases)

    def forward(self, x: Array) -> Array:
        self.x = x
        return x @ self.W + self.b

    def backward(self, d: Array) -> Array:
        self.gradients = {"W": self.x.T @ d, "b": d.sum(axis=0)}
        return d @ self.W.T


class Activate(Layer):
    """Applies the entry of `ACTIVATIONS` that has this name."""

    def __init__(self, name: str) -> None:
        self.name, self.f = name, ACTIVATIONS[name]

    def forward(self, z: Array) -> Array:
        self.z, self.h = z, self.f.value(z)
        return self.h

    def backward(self, d: Array) -> Array:
        return d * self.f.derivative(self.z, self.h)

    def commutes_with_pooling(self) -> bool:
        return commutes_with_max(self.f.value)

    def __str__(self) -> str:
        return f"Activate({self.name})"


class Dropout(Layer):
    """In training, sets a random fraction of the units to 0, and scales up the others to match."""

    def __init__(self, fraction: float, seed: int) -> None:
        self.fraction, self.seed = fraction, seed

    def forward(self, h: Array) -> Array:
        if not self.training:
            return h
        self.kept = (uniform(h.shape, self.seed, self.t) >= self.fraction) / (1 - self.fraction)
        return h * self.kept

    def backward(self, d: Array) -> Array:
        return d * self.kept


class BatchNorm(Layer):
    """Brings each column to mean 0 and variance 1, and then applies a learned gain and shift.

    Training uses the batch's own mean and variance. Prediction uses their running averages, so
    that an image's answer does not depend on the images beside it.
    """

    MOMENTUM, EPSILON = 0.1, 1e-5

    def __init__(self, units: int) -> None:
        self.gain = parameter(units, start=1.0, penalised=False)
        self.shift = bias(units)
        self.mean = running_state(units, start=0.0)
        self.variance = running_state(units, start=1.0)

    def forward(self, z: Array) -> Array:
        mean, variance = self.mean, self.variance
        if self.training:
            mean, variance = z.mean(axis=0), z.var(axis=0)
        if self.training and len(z) > 1:  # an epoch's last batch may be one row, with no variance
            # In step t the weight is at least 1 / t. The first steps thus give a plain average, in
            # which the initial mean of 0 and variance of 1 play no part.
            weight = np.maximum(self.MOMENTUM, 1 / self.t)
            self.mean = (1 - weight) * self.mean + weight * mean
            self.variance = (1 - weight) * self.variance + weight * variance
        self.scale = 1 / np.sqrt(variance + self.EPSILON)
        self.normalised = (z - mean) * self.scale
        return self.normalised * self.gain + self.shift

    def backward(self, d: Array) -> Array:
        by_gain, by_shift = (d * self.normalised).sum(axis=0), d.sum(axis=0)
        self.gradients = {"gain": by_gain, "shift": by_shift}
        # Each row also moves the batch's mean and variance, and through them all the other rows.
        through_statistics = (by_shift + self.normalised * by_gain) / len(d)
        return (d - through_statistics) * (self.gain * self.scale)
