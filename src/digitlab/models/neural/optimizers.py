"""How a gradient g becomes step number t, counted from 1. m and v are running means, from 0."""

import numpy as np

from digitlab.core.files import Array

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WARM_UP = 0.15  # the share of a one-cycle schedule over which the rate rises


def sgd(g: Array, m: Array, v: Array, t: Array) -> Array:
    return g


def momentum(g: Array, m: Array, v: Array, t: Array) -> Array:
    m[:] = BETA1 * m + (1 - BETA1) * g
    return m


def adam(g: Array, m: Array, v: Array, t: Array) -> Array:
    v[:] = BETA2 * v + (1 - BETA2) * g * g
    m_hat, v_hat = momentum(g, m, v, t) / (1 - BETA1**t), v / (1 - BETA2**t)
    return m_hat / (np.sqrt(v_hat) + EPSILON)


OPTIMIZERS = {"sgd": sgd, "momentum": momentum, "adam": adam}


def descend(w: Array, direction: Array, rate: Array, weight_decay: float) -> None:
    w[:] = (1 - rate * weight_decay) * w - rate * direction


def schedule_factors(schedule: str, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
    """What the learning rate is multiplied by at these steps, counted from 0."""
    if schedule == "one_cycle":
        done = (steps + 0.5) / (steps_per_epoch * epochs)
        return np.interp(done, [0, WARM_UP, 1], [0, 1, 0])
    epoch = 1 + steps // steps_per_epoch
    return np.ones(len(steps)) / (np.sqrt(epoch) if schedule == "inverse_sqrt" else 1)
