"""The sigmoid, the softmax and the log loss, which all the learners share.

Each takes logits z, with a row for each image.
"""

import numpy as np

from digitlab.core.files import Array


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def log_sigmoid(z: Array) -> Array:
    """log(sigmoid(z)), in a form that stays finite where the sigmoid rounds to 0."""
    return -np.logaddexp(0, -z)


def log_softmax(z: Array) -> Array:
    z = z - z.max(axis=1, keepdims=True)  # so that exp cannot overflow
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def log_loss(z: Array, y: Array) -> Array:
    """The binary cross-entropy between sigmoid(z) and the targets y, entry by entry.

    It uses 1 - sigmoid(z) = sigmoid(-z).
    """
    return -y * log_sigmoid(z) - (1 - y) * log_sigmoid(-z)
