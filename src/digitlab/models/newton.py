"""Newton's method for `logistic`: solve Hessian step = -gradient roughly, search along it, repeat.

The solver is conjugate gradients, which needs only products with the Hessian. All classes advance
together, so that one pass over the data serves them all.
"""

from collections.abc import Callable, Iterator

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.products import matmul
from digitlab.models.kernels.spectrum import leading_directions
from digitlab.models.kernels.team import together
from digitlab.models.logistic import Problem, cost_of, logits_of, pull_back, team_for

_SAMPLE, _RANK = 2048, 64
_FORCING = 0.3  # conjugate gradients stops when its residual has shrunk to this share
_MOST_INNER_STEPS = 100
_TINY = 1e-300


def _dot(a: Array, b: Array) -> Array:
    """Row by row, as a column."""
    return (a * b).sum(axis=1, keepdims=True, dtype=np.float64)  # type: ignore[no-any-return]


class Newton:
    def __init__(self, problem: Problem, pixels: Pixels) -> None:
        self.problem = problem
        share = (problem.signs > 0).sum(axis=1) / problem.samples
        self.weights = np.zeros_like(problem.gradient)
        self.weights[:, 0] = np.log(share / (1 - share))
        self._scratch = np.zeros_like(problem.logits)

        sample = as_floats(take(pixels, slice(None, None, 1 + problem.samples // _SAMPLE)))
        rows = np.zeros((len(sample), self.weights.shape[1]), np.float32)
        rows[:, 0], rows[:, 1 : 1 + sample.shape[1]] = 1, sample
        self._directions, self._variances = leading_directions(rows, _RANK)

    def costs(self) -> Iterator[Array]:
        """Yield each class's cost at the start, and then after every step."""
        problem = self.problem
        self._run(logits_of, self.weights, problem.logits)
        self._run(cost_of, self.weights)
        while True:
            yield problem.cost.copy()
            self._run(pull_back, problem.errors, self.weights, problem.gradient)
            self._search_along(self._solve())

    def _run(self, kernel: Callable[..., None], *arguments: Array) -> None:
        together(team_for(self.problem, 8e6), kernel, self.problem, *arguments)

    def _curvature(self) -> Array:
        """h (1 - h), from the errors h - y."""
        wrong = np.abs(self.problem.errors)
        return wrong * (1 - wrong)  # type: ignore[no-any-return]

    def _hessian_times(self, curvature: Array, vectors: Array) -> Array:
        out = np.empty_like(vectors)
        self._run(logits_of, vectors, self._scratch)
        self._scratch *= curvature
        self._run(pull_back, self._scratch, vectors, out)
        return out

    def _preconditioner(self, curvature: Array) -> Callable[[Array], Array]:
        """A rough inverse Hessian: that of the data's main directions, at the mean curvature."""
        mean = curvature.mean(axis=1, keepdims=True, dtype=np.float64)
        ridge = self.problem.l2 / self.problem.samples + 1e-12
        along = 1 / (mean * self._variances + ridge)
        across = 1 / (mean * self._variances.min() / 2 + ridge)
        columns = np.ascontiguousarray(self._directions.T)

        def apply(vectors: Array) -> Array:
            parts = matmul(vectors, columns) * (along - across)
            return across * vectors + matmul(parts, self._directions)  # type: ignore[no-any-return]

        return apply

    def _solve(self) -> Array:
        """The Newton step, by preconditioned conjugate gradients."""
        curvature = self._curvature()
        precondition = self._preconditioner(curvature)
        step, residual = np.zeros_like(self.weights), -self.problem.gradient
        direction = precondition(residual)
        size = _dot(residual, direction)
        enough = _FORCING**2 * size.sum()
        for _ in range(_MOST_INNER_STEPS):
            bent = self._hessian_times(curvature, direction)
            length = _ratio(size, _dot(direction, bent))
            step += length * direction
            residual = residual - length * bent
            smoothed = precondition(residual)
            previous, size = size, _dot(residual, smoothed)
            if size.sum() <= enough:
                break
            direction = smoothed + _ratio(size, previous) * direction
        return step

    def _search_along(self, step: Array) -> None:
        """Move each class to near its least cost along `step`. Logits are linear in the move."""
        problem, change = self.problem, self._scratch
        self._run(logits_of, step, change)
        weights, logits, before = self.weights, problem.logits.copy(), problem.cost.copy()

        def move(length: Array) -> None:
            self.weights = weights + length * step
            np.add(logits, length.astype(np.float32) * change, out=problem.logits)
            self._run(cost_of, self.weights)

        move(length := np.ones((len(step), 1)))
        penalised = problem.l2 * step[:, 1:]
        slope = _dot(problem.errors, change) + _dot(penalised, self.weights[:, 1:])
        bend = _dot(self._curvature() * change, change) + _dot(penalised, step[:, 1:])
        move(length := np.clip(1 - _ratio(slope, bend), 0.25, 4))
        while (worse := ~(problem.cost <= before + 1e-9)).any() and length[worse].any():
            length[worse] = np.where(length[worse] > 1e-6, length[worse] / 4, 0)
            move(length)


def _ratio(a: Array, b: Array) -> Array:
    """a / b, or 0 for a class that has nothing left to gain."""
    return np.divide(a, b, out=np.zeros_like(a), where=b > _TINY)
