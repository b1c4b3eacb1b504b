"""The losses that a network can minimise. Each key of `LOSSES` is a choice in params.yaml.

Each takes the last layer's logits z and the targets y, and gives the outputs o, the loss and its
derivative. A network of two classes has a single logit, which stands for the second class. The
softmax of a single logit is always 1, so `cross_entropy` uses a sigmoid there, and so must any new
loss with a softmax.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import log_loss, log_softmax, sigmoid


class Loss(NamedTuple):
    """What a loss function returns. Each array has the shape of the logits z."""

    outputs: Array  # the sigmoid or the softmax of z
    value: Array  # an image's loss is the sum of its row
    derivative: Array  # of that sum, with respect to z


def cross_entropy(z: Array, y: Array) -> Loss:
    """The cross-entropy of a softmax over the logits or, for a single logit, of its sigmoid."""
    if z.shape[1] == 1:
        o = sigmoid(z)
        return Loss(o, log_loss(z, y), o - y)
    log_o = log_softmax(z)
    o = np.exp(log_o)
    return Loss(o, -y * log_o, o - y)


def squared_error(z: Array, y: Array) -> Loss:
    o = sigmoid(z)
    return Loss(o, (o - y) ** 2 / 2, (o - y) * o * (1 - o))


LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
