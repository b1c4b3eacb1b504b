"""The optimizers and the learning-rate schedules that params.yaml can choose from.

An optimizer turns a parameter's gradient g into a direction, and `descend` takes a step against
that direction. t is the number of the step, counted from 1. m and v are running means of g and of
g², which start at 0 and which the optimizer updates in place.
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
    """Update the parameter w in place: shrink it by the weight decay, and take one step."""
    w[:] = (1 - rate * weight_decay) * w - rate * direction


class StepCount(NamedTuple):
    """What a schedule is given: where some steps lie in the fit, with an entry for each step."""

    step: Array  # counted from 0
    epoch: Array  # counted from 1
    steps: int  # in the whole fit


def one_cycle(count: StepCount) -> Array:
    """The rate's factor in each step. It rises linearly from 0 to 1, and then falls back to 0."""
    return np.interp((count.step + 0.5) / count.steps, [0, WARM_UP, 1], [0, 1, 0])


# A schedule gives the factor that the learning rate is multiplied by in each step.
SCHEDULES: dict[str, Callable[[StepCount], Array]] = {
    "one_cycle": one_cycle,
    "constant": lambda count: np.ones(len(count.step)),
    "inverse_sqrt": lambda count: 1 / np.sqrt(count.epoch),
    "cosine": lambda count: (1 + np.cos(np.pi * count.step / count.steps)) / 2,
}
