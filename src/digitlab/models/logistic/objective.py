"""What logistic regression minimises, for all classes at once.

X has a row for each image, which starts with a 1. `weights` and the 0/1 targets y have a row for
each class.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import log_loss, sigmoid


def cost_and_gradient(X: Array, y: Array, weights: Array, l2: float) -> tuple[Array, Array, Array]:
    """Each class's cost J and its gradient, and the outputs h."""
    m, w = len(X), penalised(weights)
    z = weights @ X.T
    h = sigmoid(z)
    errors, losses = h - y, log_loss(z, y)
    cost = (losses.sum(axis=1, keepdims=True) + l2 / 2 * (w * w).sum(axis=1, keepdims=True)) / m
    gradient = (errors @ X + l2 * w) / m
    return cost, gradient, h


def hessian_times(X: Array, h: Array, vectors: Array, l2: float) -> Array:
    """How fast the gradient changes along `vectors`. Only Newton's method needs it."""
    return ((h * (1 - h) * (vectors @ X.T)) @ X + l2 * penalised(vectors)) / len(X)


def penalised(weights: Array) -> Array:
    """All but the intercept."""
    return weights * (np.arange(weights.shape[1]) > 0)
