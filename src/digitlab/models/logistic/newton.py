"""Newton's method: solve Hessian step = -gradient roughly, search along the step, and repeat.

Every array has a row for each class. All classes advance together, so that one pass over the data
serves them all. A method that is given to `in_turn` is compiled, and keeps its results in matrices.
"""

from collections.abc import Callable, Iterator

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import in_turn, matrix
from digitlab.models.logistic.objective import cost_and_gradient, hessian_times
from digitlab.models.logistic.preconditioner import Preconditioner
from digitlab.models.weighting import weighted

_FORCING = 0.3  # conjugate gradients stops when its residual has shrunk to this fraction
_MOST_INNER_STEPS = 300


def minimise(
    X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None, sample: Array
) -> Iterator[Array]:
    """Move `weights`. Yield each class's cost at the start, and then after every step."""
    line = StepLine(X, y, weights, l2, row_weights)
    solver = ConjugateGradients(line, Preconditioner(sample, ridge=l2 / len(X)))
    move_to = in_turn(line.move_to, len(y))
    begin_solve, improve_step = in_turn(solver.begin, len(y)), in_turn(solver.iterate, len(y))

    cost, _ = move_to(np.zeros((len(y), 1)))
    tolerance = np.inf
    while True:
        yield cost[:, 0]
        # Each solve goes further than the last, or a small gain would not mean the optimum.
        tolerance = min(_FORCING**2 * begin_solve().sum(), tolerance / 4)
        for _ in range(_MOST_INNER_STEPS):
            error, derivative = improve_step()
            if error.sum() <= tolerance:
                break
        cost = line_search(move_to, cost, derivative)


class StepLine:
    """The weights `start + length * step`, with the gradient and the outputs h where they stand."""

    def __init__(
        self, X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None
    ) -> None:
        self.X, self.y, self.weights, self.l2 = X, y, weights, l2
        self.row_weights = row_weights
        self.start = matrix(np.array(weights))
        self.step, self.gradient = _zeros(weights.shape), _zeros(weights.shape)
        self.h = _zeros(y.shape)

    def move_to(self, length: Array) -> tuple[Array, Array]:
        """The cost there, and its derivative by the length."""
        self.weights[:] = self.start + length * self.step
        cost, self.gradient[:], self.h[:] = cost_and_gradient(
            self.X, self.y, self.weights, self.l2, self.row_weights
        )
        return cost, _dot(self.gradient, self.step)


def line_search(
    move_to: Callable[[Array], tuple[Array, Array]], first_cost: Array, first_derivative: Array
) -> Array:
    """Move to a good length of the step, and return the cost there. Newton's own length is 1."""
    length = np.ones(first_cost.shape)
    cost, derivative = move_to(length)

    # A secant through the two derivatives says where it would be 0. Go there, unless that is near.
    descent = -first_derivative
    best = np.clip(_ratio(descent, derivative - first_derivative), 0.25, 4)
    if (abs(best - 1) * descent).sum() > 0.15 * descent.sum():
        length = best
        cost, _ = move_to(length)

    # Shorten the step of any class whose cost has risen, in the end to nothing.
    while True:
        worse = ~(cost <= first_cost * (1 + 1e-6))  # so that NaN counts as worse
        if not length[worse].any():
            return cost
        length[worse] = np.where(length[worse] > 1e-6, length[worse] / 4, 0)
        cost, _ = move_to(length)


class ConjugateGradients:
    """Solves Hessian step = -gradient by products with the Hessian, which is never written out."""

    def __init__(self, line: StepLine, preconditioner: Preconditioner) -> None:
        self.line, self.preconditioner = line, preconditioner
        self.residual, self.direction = _zeros(line.step.shape), _zeros(line.step.shape)
        self.curvature = _zeros((len(line.y), 1))  # the mean of h (1 - h)
        self.error = _zeros((len(line.y), 1))  # the dot of the residual and its preconditioned form

    def begin(self) -> Array:
        """Start the line anew where the weights are, with a step of 0. Return its error."""
        line = self.line
        self.curvature[:] = weighted(line.h * (1 - line.h), line.row_weights).mean(
            axis=1, keepdims=True
        )
        line.start[:] = line.weights
        line.step[:] = 0
        self.residual[:] = -line.gradient
        self.direction[:] = self.preconditioner.apply(self.residual, self.curvature)
        self.error[:] = _dot(self.residual, self.direction)
        return self.error

    def iterate(self) -> tuple[Array, Array]:
        """Improve the step. Return its error, and the cost's derivative along it."""
        line, residual, direction = self.line, self.residual, self.direction
        product = hessian_times(line.X, line.h, direction, line.l2, line.row_weights)
        alpha = _ratio(self.error, _dot(direction, product))
        line.step[:] = line.step + alpha * direction
        residual[:] = residual - alpha * product
        preconditioned = self.preconditioner.apply(residual, self.curvature)
        error = _dot(residual, preconditioned)
        direction[:] = preconditioned + _ratio(error, self.error) * direction
        self.error[:] = error
        return self.error, _dot(line.gradient, line.step)


def _zeros(shape: tuple[int, ...]) -> Array:
    return matrix(np.zeros(shape, np.float32))


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=1, keepdims=True)


def _ratio(a: Array, b: Array) -> Array:
    """a / b, or 0 for a class that has nothing left to gain."""
    return a / np.where(b > 0, b, np.inf)
