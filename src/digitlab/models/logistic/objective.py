"""The cost that logistic regression minimises, with its derivatives, for all classes at once.

X has a row for each of m images: a 1 for the intercept, and then the pixels. `weights`, the 0/1
targets y and the sigmoid outputs h have a row for each class. `row_weights`, if there are any, say
how much each image counts, and have a mean of 1.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import log_loss, sigmoid
from digitlab.models.weighting import weighted


def cost_and_gradient(
    X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None = None
) -> tuple[Array, Array, Array]:
    """Each class's cost J and its gradient, and the outputs h."""
    m, w = len(X), penalised(weights)
    z = weights @ X.T
    h = sigmoid(z)
    errors, losses = weighted(h - y, row_weights), weighted(log_loss(z, y), row_weights)
    cost = (losses.sum(axis=1, keepdims=True) + l2 / 2 * (w * w).sum(axis=1, keepdims=True)) / m
    gradient = (errors @ X + l2 * w) / m
    return cost, gradient, h


def hessian_times(
    X: Array, h: Array, vectors: Array, l2: float, row_weights: Array | None = None
) -> Array:
    """Each class's Hessian times its row of `vectors`. Only Newton's method needs this."""
    curvature = weighted(h * (1 - h), row_weights)
    return ((curvature * (vectors @ X.T)) @ X + l2 * penalised(vectors)) / len(X)


def penalised(weights: Array) -> Array:
    """The weights that the L2 penalty acts on: a copy in which the intercepts are 0."""
    return weights * (np.arange(weights.shape[1]) > 0)
