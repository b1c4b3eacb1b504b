"""Batch gradient descent for logistic regression: the solver `gd` of `OneVsAll`.

It is the method of Study A, one of the two tutorials that docs/studies.md describes.
"""

from collections.abc import Iterator

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import in_turn
from digitlab.models.logistic.objective import cost_and_gradient

_STEPS_AT_ONCE = 200  # in one call of the compiled code


def descend(
    X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None, rate: float, n: int
) -> Iterator[Array]:
    """Take n steps of gradient descent at this learning rate. They change `weights` in place.

    Yields each class's cost at the start, and then after each step. objective.py describes X, y,
    `weights` and `row_weights`.
    """

    def step(rate: Array) -> Array:
        cost, gradient, _ = cost_and_gradient(X, y, weights, l2, row_weights)
        weights[:] = weights - rate * gradient
        return cost

    take_steps = in_turn(step, 1)  # a compiled loop, which calls `step` once for each rate
    # A step returns the cost before its update, so an extra step at rate 0 gives the final cost.
    rates = np.append(np.full(n, rate), 0)
    for done in range(0, len(rates), _STEPS_AT_ONCE):
        costs = take_steps(numbers=[rates[done : done + _STEPS_AT_ONCE]])
        yield from costs.reshape(-1, len(y))
