"""The hidden units' activation functions and their derivatives."""

from digitlab.models.kernels.functions import exp
from digitlab.models.kernels.jit import inlined
from digitlab.models.kernels.lanes import Lanes, above, maximum

SIGMOID, TANH, RELU = range(3)
ACTIVATIONS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}


@inlined
def sigmoid(z: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(-z))


@inlined
def tanh(z: Lanes) -> Lanes:
    return 2.0 * sigmoid(2.0 * z) - 1.0


@inlined
def activate(kind: int, z: Lanes) -> Lanes:
    if kind == RELU:
        return maximum(z, 0.0)
    return sigmoid(z) if kind == SIGMOID else tanh(z)


@inlined
def slope(kind: int, h: Lanes) -> Lanes:
    """The derivative of the activation, given its value h."""
    if kind == RELU:
        return above(h, 0.0)
    return h * (1.0 - h) if kind == SIGMOID else 1.0 - h * h
