"""The networks' losses, each with its gradient with respect to the output layer's logits."""

import math
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.jit import inner, kernel

# The columns of a `tally`, which has one row per sample.
LOSS, ERROR, CORRECT = range(3)


class Loss(NamedTuple):
    squared: bool  # half the squared error of sigmoid outputs; otherwise cross-entropy
    smoothing: float  # this share of each target is spread evenly over the classes


@inner
def output_error(loss: Loss, logits: Array, label: int, delta: Array, tally: Array) -> None:
    """For one sample, set `delta` to dLoss/dlogits and fill in its tally.

    One output stands for the second of two classes. Several outputs are a softmax under
    cross-entropy, and separate sigmoids under squared error.
    """
    outputs = len(logits)
    best = 0
    for k in range(outputs):
        if logits[k] > logits[best]:
            best = k
    softmax = outputs > 1 and not loss.squared
    top, partition = np.float64(logits[best]), 0.0
    if softmax:
        for k in range(outputs):
            delta[k] = math.exp(logits[k] - top)
            partition += delta[k]
    value = math.log(partition) if softmax else 0.0
    error = 0.0
    for k in range(outputs):
        z = np.float64(logits[k])
        wanted = label == (k if outputs > 1 else 1)
        y = (1 - loss.smoothing) * wanted + loss.smoothing / max(outputs, 2)
        o = delta[k] / partition if softmax else 1 / (1 + math.exp(-z))
        gradient = o - y
        if loss.squared:
            value += 0.5 * (o - y) ** 2
            gradient *= o * (1 - o)
        elif softmax:
            value -= y * (z - top)
        else:
            value += max(z, 0.0) + math.log1p(math.exp(-abs(z))) - y * z
        delta[k] = 0.0 if abs(gradient) < 1e-17 else gradient  # no denormals
        error += abs(o - y)
    tally[LOSS], tally[ERROR] = value, error
    tally[CORRECT] = label == (best if outputs > 1 else logits[0] > 0)


@kernel
def output_errors(loss: Loss, logits: Array, labels: Array, deltas: Array, tallies: Array) -> None:
    for i in range(len(labels)):
        output_error(loss, logits[i], labels[i], deltas[i], tallies[i])


def tally_of(loss: Loss, logits: Array, labels: Array) -> tuple[Array, Array]:
    """The tallies and the deltas of a batch of logits."""
    logits = np.ascontiguousarray(logits)
    tallies, deltas = np.empty((len(labels), 3)), np.empty_like(logits)
    output_errors(loss, logits, labels, deltas, tallies)
    return tallies, deltas
