"""Newton's method: solve Hessian step = -gradient roughly, search along the step, and repeat.

The solver is conjugate gradients, which needs only products with the Hessian. All classes advance
together, so that one pass over the data serves them all.
"""

from collections.abc import Iterator

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.kernels.vocabulary import in_turn, matrix, orthonormal
from digitlab.models.logistic.objective import cost_and_gradient, hessian_times

SAMPLE = 2048  # so many rows show the data's main directions
_DIRECTIONS, _ROUNDS = 64, 3
_FORCING = 0.3  # conjugate gradients stops when its residual has shrunk to this share
_MOST_INNER_STEPS = 300


def minimise(X: Array, y: Array, weights: Array, l2: float, sample: Array) -> Iterator[Array]:
    """Move `weights`. Yield each class's cost at the start, and then after every step."""
    directions, variances = _main_directions(sample)
    rows, columns, h = matrix(directions), matrix(directions.T), matrix(np.zeros(y.shape))
    start, step, gradient, residual, direction = map(matrix, [np.array(weights)] * 5)
    size, curvature = (matrix(np.zeros((len(y), 1))) for _ in range(2))

    def move(length: Array) -> tuple[Array, Array]:
        weights[:] = start + length * step
        cost, gradient[:], h[:] = cost_and_gradient(X, y, weights, l2)
        return cost, _dot(gradient, step)

    def precondition(vectors: Array) -> Array:
        """A rough inverse Hessian: that of the main directions, at the mean curvature."""
        ridge = l2 / len(X) + 1e-12
        along = 1 / (curvature * variances + ridge)
        across = 1 / (curvature * variances.min() / 2 + ridge)
        return across * vectors + ((vectors @ columns) * (along - across)) @ rows

    def begin() -> Array:
        curvature[:] = (h * (1 - h)).mean(axis=1, keepdims=True)
        start[:], step[:], residual[:] = weights, 0, -gradient
        direction[:] = precondition(residual)
        size[:] = _dot(residual, direction)
        return size

    def refine() -> tuple[Array, Array]:
        bent = hessian_times(X, h, direction, l2)
        length = _ratio(size, _dot(direction, bent))
        step[:], residual[:] = step + length * direction, residual - length * bent
        smoothed = precondition(residual)
        left = _dot(residual, smoothed)
        direction[:], size[:] = smoothed + _ratio(left, size) * direction, left
        return size, _dot(gradient, step)

    moved, begun, refined = (in_turn(each, len(y)) for each in (move, begin, refine))
    cost, _ = moved(np.zeros((len(y), 1)))
    enough = np.inf
    while True:
        yield (before := cost)[:, 0]
        # Each solve goes further than the last, or a small gain would not mean the optimum.
        enough = min(_FORCING**2 * begun().sum(), enough / 4)
        for _ in range(_MOST_INNER_STEPS):
            left, first_slope = refined()
            if left.sum() <= enough:
                break
        cost, slope = moved(length := np.ones((len(y), 1)))
        # Go on to where the slope along the step would be 0, unless that is near.
        best = np.clip(_ratio(-first_slope, slope - first_slope), 0.25, 4)
        if (abs(best - 1) * -first_slope).sum() > 0.15 * -first_slope.sum():
            cost, _ = moved(length := best)
        while (worse := ~(cost <= before * (1 + 1e-6))).any() and length[worse].any():
            length[worse] = np.where(length[worse] > 1e-6, length[worse] / 4, 0)
            cost, _ = moved(length)


def _main_directions(X: Array) -> tuple[Array, Array]:
    """Roughly the top eigenvectors, as rows, and eigenvalues of X'X / m, by subspace iteration."""
    mix, project = (in_turn(f, _DIRECTIONS) for f in (lambda a: a @ X, lambda a: a @ X.T))
    shares = stream(0, "directions").random((_DIRECTIONS, len(X)), np.float32) - np.float32(0.5)
    for _ in range(_ROUNDS):
        shares = project(directions := orthonormal(mix(shares)))
    return directions, np.square(shares, dtype=float).mean(axis=1)


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=1, keepdims=True)


def _ratio(a: Array, b: Array) -> Array:
    """a / b, or 0 for a class that has nothing left to gain."""
    return a / np.where(b > 0, b, np.inf)
