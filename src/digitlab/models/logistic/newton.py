"""Newton's method for logistic regression: the solver `newton` of `OneVsAll`.

Each iteration solves `Hessian @ step = -gradient` roughly, by conjugate gradients, and then
searches for a good length of that step.

X has a row for each image. The targets y, the sigmoid outputs h, the weights, the gradients and the
steps have a row for each class. All classes advance together, so that one pass over the data serves
them all.

`in_turn` compiles a method. Compiled code can change only arrays that `matrix` has made, so the
methods here store their results with `self.x[:] = ...`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.vocabulary import in_turn, matrix
from digitlab.models.logistic.objective import cost_and_gradient, hessian_times
from digitlab.models.logistic.preconditioner import Preconditioner
from digitlab.models.weighting import weighted

_RESIDUAL_FRACTION = 0.3  # conjugate gradients stops when its residual shrinks to this fraction
_MOST_INNER_STEPS = 300
_LENGTH_RANGE = 0.25, 4  # the shortest and longest step that the secant may propose
_CLOSE_TO_1 = 0.15  # how far the proposed lengths may be from 1, on average, and be ignored


def minimise(
    X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None, sample: Array
) -> Iterator[Array]:
    """Take Newton steps, which change `weights` in place, for as long as the caller iterates.

    Yields each class's cost at the start, and then after every step. `sample` is some of the rows
    of X, from which the preconditioner is made.
    """
    line = StepLine(X, y, weights, l2, row_weights)
    solver = ConjugateGradients(line, Preconditioner(sample, ridge=l2 / len(X)))
    # `in_turn` compiles each of these methods, for one batch that holds all the rows.
    move_to = in_turn(line.move_to, len(y))
    begin_solve, improve_step = in_turn(solver.begin, len(y)), in_turn(solver.iterate, len(y))

    cost, _ = move_to(np.zeros((len(y), 1)))
    tolerance = np.inf
    while True:
        yield cost[:, 0]
        # The caller stops once a step barely lowers the cost. That must not happen merely because
        # the step was solved too roughly, so each solve has a tighter tolerance than the last.
        first_error = begin_solve().sum()  # the squared size of the residual
        tolerance = min(_RESIDUAL_FRACTION**2 * first_error, tolerance / 4)
        for _ in range(_MOST_INNER_STEPS):
            error, derivative = improve_step()
            if error.sum() <= tolerance:
                break
        cost = line_search(move_to, cost, derivative)


class StepLine:
    """The line of weights `start + length * step`, on which the line search looks for a length.

    It keeps the gradient and the outputs h of the point that it last moved to.
    """

    def __init__(
        self, X: Array, y: Array, weights: Array, l2: float, row_weights: Array | None
    ) -> None:
        self.X, self.y = X, y
        self.weights = weights
        self.l2, self.row_weights = l2, row_weights
        self.start = matrix(np.array(weights))
        self.step, self.gradient = _zeros(weights.shape), _zeros(weights.shape)
        self.h = _zeros(y.shape)

    def move_to(self, length: Array) -> tuple[Array, Array]:
        """Set the weights to `start + length * step`.

        Returns each class's cost there, and the cost's derivative with respect to the length.
        """
        self.weights[:] = self.start + length * self.step
        cost, self.gradient[:], self.h[:] = cost_and_gradient(
            self.X, self.y, self.weights, self.l2, self.row_weights
        )
        return cost, _dot(self.gradient, self.step)


def line_search(
    move_to: Callable[[Array], tuple[Array, Array]], first_cost: Array, first_derivative: Array
) -> Array:
    """Choose a good length for each class's step, move there, and return the costs.

    `move_to(length)` sets the weights, and returns the cost and its derivative with respect to the
    length. `first_cost` and `first_derivative` are their values at length 0. The full Newton step,
    of length 1, is tried first.
    """
    length = np.ones(first_cost.shape)
    cost, derivative = move_to(length)

    # A secant through the derivatives at lengths 0 and 1 says where the derivative would be 0.
    # Moving there costs a pass over the data, so it is skipped if that length is close to 1.
    steepness = -first_derivative
    secant_length = np.clip(_ratio(steepness, derivative - first_derivative), *_LENGTH_RANGE)
    weighted_distance_from_1 = (abs(secant_length - 1) * steepness).sum()
    if weighted_distance_from_1 > _CLOSE_TO_1 * steepness.sum():
        length = secant_length
        cost, _ = move_to(length)

    # While a class's cost is higher than at the start, shorten its step. A tiny step becomes 0.
    while True:
        worse = ~(cost <= first_cost * (1 + 1e-6))  # so that NaN counts as worse
        if not length[worse].any():
            return cost
        length[worse] = np.where(length[worse] > 1e-6, length[worse] / 4, 0)
        cost, _ = move_to(length)


class ConjugateGradients:
    """Solves `Hessian @ step = -gradient` for the step of a `StepLine`, by conjugate gradients.

    It needs only products with the Hessian, which is never written out. Its `error` is the squared
    size of the residual: `residual . (P @ residual)`, where P is the preconditioner's rough inverse
    of the Hessian.
    """

    def __init__(self, line: StepLine, preconditioner: Preconditioner) -> None:
        self.line, self.preconditioner = line, preconditioner
        self.residual, self.direction = _zeros(line.step.shape), _zeros(line.step.shape)
        self.curvature = _zeros((len(line.y), 1))  # the mean of h (1 - h)
        self.error = _zeros((len(line.y), 1))

    def begin(self) -> Array:
        """Start a new solve at the current weights, with a step of 0. Return that step's error."""
        line = self.line
        curvatures = weighted(line.h * (1 - line.h), line.row_weights)
        self.curvature[:] = curvatures.mean(axis=1, keepdims=True)
        line.start[:] = line.weights
        line.step[:] = 0
        self.residual[:] = -line.gradient
        self.direction[:] = self.preconditioner.apply(self.residual, self.curvature)
        self.error[:] = _dot(self.residual, self.direction)
        return self.error

    def iterate(self) -> tuple[Array, Array]:
        """Improve the step once. Return its error, and the cost's derivative along the step."""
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
    """The dot product of each row of a with the same row of b, as a column."""
    return (a * b).sum(axis=1, keepdims=True)


def _ratio(a: Array, b: Array) -> Array:
    """a / b, or 0 where b is not positive. b can be 0 for a class that is at its optimum."""
    return a / np.where(b > 0, b, np.inf)
