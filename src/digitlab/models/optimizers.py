"""How a gradient becomes a step: SGD, momentum or Adam, and the learning rate's schedule."""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.functions import flush
from digitlab.models.kernels.jit import inlined, kernel
from digitlab.models.kernels.lanes import NARROW, load, multiply_add, sqrt, store

SGD, MOMENTUM, ADAM = range(3)
OPTIMIZERS = {"sgd": SGD, "momentum": MOMENTUM, "adam": ADAM}
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WARM_UP = 0.15  # the share of a one-cycle schedule over which the rate rises


class Step(NamedTuple):
    """The settings of one update."""

    optimizer: int
    rate: float
    bias_rate: float
    l2: float  # adds l2 * w to the gradient
    weight_decay: float  # shrinks w by rate * weight_decay, apart from the gradient
    batch_size: int
    mean_correction: float  # Adam's 1 / (1 - beta^t), as its averages start at 0
    square_correction: float


class Plan(NamedTuple):
    """The settings of a run of updates, with a rate for each."""

    optimizer: int
    rates: Array
    bias_rates: Array
    l2: float
    weight_decay: float
    batch_size: int
    steps_before: int


def schedule_factors(schedule: str, steps: Array, steps_per_epoch: int, epochs: int) -> Array:
    """What the learning rate is multiplied by at these steps, counted from 0."""
    if schedule == "one_cycle":
        done = (steps + 0.5) / (steps_per_epoch * epochs)
        return np.interp(done, [0, WARM_UP, 1], [0, 1, 0])
    epoch = 1 + steps // steps_per_epoch
    return np.ones(len(steps)) / (np.sqrt(epoch) if schedule == "inverse_sqrt" else 1)


@inlined
def step_of(plan: Plan, index: int, batch_size: int) -> Step:
    mean = square = 1.0
    if plan.optimizer == ADAM:
        t = min(plan.steps_before + index + 1, 50_000)  # by then both corrections are 1
        mean, square = 1 / (1 - BETA1 ** min(t, 500)), 1 / (1 - BETA2**t)
    rate, bias_rate = plan.rates[index], plan.bias_rates[index]
    return Step(
        plan.optimizer, rate, bias_rate, plan.l2, plan.weight_decay, batch_size, mean, square
    )


@inlined
def descend(
    step: Step, gradients: Array, weights: Array, means: Array, squares: Array, has_biases: bool
) -> None:
    """Update rows of weights from gradients summed over a batch. Row 0 may hold the biases."""
    per_sample = np.float32(1 / step.batch_size)
    of_biases = np.float32(step.bias_rate), np.float32(0), np.float32(1)
    of_weights = (
        np.float32(step.rate),
        np.float32(step.l2),
        np.float32(1 - step.rate * step.weight_decay),
    )
    for row in range(len(gradients)):
        rate, l2, keep = of_biases if has_biases and row == 0 else of_weights
        for column in range(0, gradients.shape[1], NARROW):
            w = load(weights, row, column, NARROW)
            direction = g = multiply_add(l2, w, per_sample * load(gradients, row, column, NARROW))
            if step.optimizer != SGD:
                m = flush(multiply_add(BETA1, load(means, row, column, NARROW), (1 - BETA1) * g))
                store(means, row, column, m)
                direction = m
            if step.optimizer == ADAM:
                g = flush(g)
                v = multiply_add((1 - BETA2) * g, g, 1e-30)  # the floor keeps v from denormals
                v = multiply_add(BETA2, load(squares, row, column, NARROW), v)
                store(squares, row, column, v)
                direction = step.mean_correction * m / (sqrt(step.square_correction * v) + EPSILON)
            w = multiply_add(-rate, direction, keep * w)
            store(weights, row, column, flush(w))


@kernel
def descend_matrix(
    plan: Plan,
    index: int,
    batch_size: int,
    gradient: Array,
    weights: Array,
    means: Array,
    squares: Array,
) -> None:
    """Take step `index` of the plan on one whole layer."""
    descend(step_of(plan, index, batch_size), gradient, weights, means, squares, True)
