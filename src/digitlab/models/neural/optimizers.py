"""How a gradient g becomes step number t, counted from 1. m and v are running means, from 0.

The schedules of the learning rate are at the end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WARM_UP = 0.15  # the fraction of a one-cycle schedule over which the rate rises


def sgd(g: Array, m: Array, v: Array, t: Array) -> Array:
    return g


def momentum(g: Array, m: Array, v: Array, t: Array) -> Array:
    m[:] = BETA1 * m + (1 - BETA1) * g
    return m


def adam(g: Array, m: Array, v: Array, t: Array) -> Array:
    v[:] = BETA2 * v + (1 - BETA2) * g * g
    m_hat = momentum(g, m, v, t) * (1 / (1 - BETA1**t))  # a product is quicker than a division
    v_hat = v * (1 / (1 - BETA2**t))
    return m_hat / (np.sqrt(v_hat) + EPSILON)


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}


def descend(w: Array, direction: Array, rate: Array, weight_decay: float) -> None:
    w[:] = (1 - rate * weight_decay) * w - rate * direction


class StepCount(NamedTuple):
    """How far a fit has come, with an entry for each of some steps."""

    step: Array  # counted from 0
    epoch: Array  # counted from 1
    steps: int  # in the whole fit


def one_cycle(at: StepCount) -> Array:
    return np.interp((at.step + 0.5) / at.steps, [0, WARM_UP, 1], [0, 1, 0])


# What the learning rate is multiplied by.
SCHEDULES: dict[str, Callable[[StepCount], Array]] = {
    "one_cycle": one_cycle,
    "constant": lambda at: np.ones(len(at.step)),
    "inverse_sqrt": lambda at: 1 / np.sqrt(at.epoch),
    "cosine": lambda at: (1 + np.cos(np.pi * at.step / at.steps)) / 2,
}
