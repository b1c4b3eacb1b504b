"""From logits z to probabilities, for all the learners. Each row is one image."""

import numpy as np

from digitlab.core.files import Array


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def log_sigmoid(z: Array) -> Array:
    """Finite even where the sigmoid rounds to 0."""
    return -np.logaddexp(0, -z)


def log_softmax(z: Array) -> Array:
    z = z - z.max(axis=1, keepdims=True)  # so that exp cannot overflow
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def log_loss(z: Array, y: Array) -> Array:
    """Of h = sigmoid(z), for which 1 - h = sigmoid(-z)."""
    return -y * log_sigmoid(z) - (1 - y) * log_sigmoid(-z)
