"""What the network should answer at each position, and the loss of its answers.

The positions lie along the "ribbon", in which all the made-up lines are joined end to end.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.models.neural.losses import cross_entropy
from digitlab.ocr.recognizer import BOX_UNIT, CLASSES, HEIGHT

COLUMNS = len(CLASSES) + 4 + 1  # of a target: the classes, the box, and the weight of the box
_REACH = 6.5  # pixels from a symbol's centre at which its class has faded to "no symbol"
_FULL_REACH = 0.62  # the fraction of that reach within which the class is fully there
_BOX_WEIGHT = 0.5


def targets_at(x: Array, symbols: Array) -> Array:
    """The target of each position x of the ribbon, as a row of `COLUMNS` numbers.

    `symbols` has a row for each symbol, sorted by x: its class, centre x, centre y, width and
    height. A position's target is the nearest symbol, whose probability fades to 0 with distance.
    """
    after = np.searchsorted(symbols[:, 1], x).clip(1, len(symbols) - 1)
    before_x, after_x = symbols[after - 1, 1], symbols[after, 1]
    classes, centre_x, centre_y, width, height = symbols[after - (x - before_x < after_x - x)].T
    distance = abs(centre_x - x)
    # Half-way between two close symbols there is none, or the network would see a third one there.
    reach = np.clip((after_x - before_x) / 2, 1, _REACH)
    presence = np.clip((1 - distance / reach) / (1 - _FULL_REACH), 0, 1)

    targets = np.zeros((len(x), COLUMNS), np.float32)
    targets[np.arange(len(x)), classes.astype(int)] = presence
    targets[:, 0] = 1 - presence
    box = np.column_stack([centre_x - x, centre_y - HEIGHT / 2, width, height])
    targets[:, len(CLASSES) : -1] = box.clip(-99, 99) / BOX_UNIT
    targets[:, -1] = _BOX_WEIGHT * (distance < reach)
    return targets


def loss_and_derivative(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Return each position's cross-entropy, and the derivative of the whole loss by the outputs.

    The whole loss is that cross-entropy plus a Huber loss on the box.
    """
    classes = len(CLASSES)
    loss = cross_entropy(outputs[:, :classes], targets[:, :classes])
    box_error = outputs[:, classes:] - targets[:, classes:-1]
    by_box = np.clip(4 * box_error, -1, 1) * targets[:, -1:]
    return loss.value.sum(axis=1, keepdims=True), np.hstack([loss.derivative, by_box])
