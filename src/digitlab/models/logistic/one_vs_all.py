"""One logistic regression per class. The class with the highest output wins."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.settings import Count, NonNegative, Positive
from digitlab.models.estimator import Examples, History, Learner, Monitor, Weights
from digitlab.models.exhibits import Curves, Exhibit
from digitlab.models.kernels.pixels import as_floats, take
from digitlab.models.kernels.vocabulary import design, matrix
from digitlab.models.logistic import descent, newton, preconditioner
from digitlab.models.weighting import with_mean_one


@dataclass(kw_only=True, eq=False)
class OneVsAll(Learner):
    """One-vs-all logistic regression. Two classes share one classifier.

    After a fit, `history_["cost"]` holds each classifier's cost after each step.
    """

    solver: Literal["newton", "gd"] = "newton"
    l2: NonNegative = 1.0
    learning_rate: Positive = 0.1
    iterations: Count = 1000
    tolerance: Positive = 1e-5
    uses_sample_weight = True

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        steps = self.iterations if self.solver == "gd" else 0
        return rows * (2 * shape[0] * shape[1] + 36 * classes) + 16 * steps * classes

    def outputs_compete(self) -> bool:
        return False

    def idle_params(self) -> set[str]:
        return {"learning_rate" if self.solver == "newton" else "tolerance"}

    def exhibits(self) -> list[Exhibit]:
        costs = self.history_["cost"].T
        lines = dict(zip(self._output_names(len(costs)), costs, strict=True))
        return [Curves("cost", "iteration", lines, log_scale=True), *super().exhibits()]

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        X, y = design(examples.pixels), matrix(as_floats(examples.targets()).T)
        weights = matrix(start := np.zeros((len(y), X.shape[1])))
        l2, row_weights = self.l2, None
        if (given := examples.sample_weight) is not None:
            # Twice the weight is like twice the rows, against which the penalty counts half.
            l2, row_weights = self.l2 / float(given.mean()), matrix(with_mean_one(given)[None])
        if self.solver == "gd":
            steps = descent.descend(
                X, y, weights, l2, row_weights, self.learning_rate, self.iterations
            )
            costs = self._follow_descent(steps, monitor)
        else:
            sizes = np.bincount(examples.labels, examples.sample_weight)
            prior = sizes[-len(y) :] / sizes.sum()
            start[:, 0] = np.log(prior / (1 - prior))
            weights[:] = start
            every = 1 + len(X) // preconditioner.SAMPLE
            sample = design(take(examples.pixels, slice(None, None, every))) if every > 1 else X
            steps = newton.minimise(X, y, weights, l2, row_weights, sample)
            costs = self._follow_newton(steps, monitor)
        return [np.array(weights).T.copy()], {"cost": costs[1:]}

    def _follow_descent(self, steps: Iterator[Array], monitor: Monitor) -> Array:
        costs = np.tile(next(steps).astype(float), (1 + self.iterations, 1))
        for done, cost in enumerate(steps, 1):
            costs[done] = cost
            if done % 100 == 0:
                monitor.progress(done / self.iterations, loss=cost.sum())
                if not np.isfinite(cost).all():
                    break
        if not (np.isfinite(costs).all() and costs[-1].mean() <= costs[0].mean() + 1e-6):
            raise DigitlabError(
                f"learning_rate: the descent diverged at a rate of {self.learning_rate:g}: "
                "its cost ended above where it began. Lower the rate, or use solver newton."
            )
        earlier, last = costs[[-2 - self.iterations // 10, -1]].sum(axis=1)
        if (change := abs(earlier - last) / max(earlier, 1e-30)) > 0.01:
            monitor.warn(
                f"gradient descent stopped short: its cost changed by {change:.0%} over the last "
                "tenth of the steps. Raise iterations, or use solver newton."
            )
        return costs

    def _follow_newton(self, steps: Iterator[Array], monitor: Monitor) -> Array:
        costs = [next(steps).astype(float)]
        for cost in islice(steps, self.iterations):
            gain = (costs[-1] - cost).sum()
            costs.append(cost.astype(float))
            if not np.isfinite(gain):
                raise DigitlabError("solver: the fit diverged. Scale the pixels to 0..1.")
            if gain < self.tolerance:
                break
            monitor.progress(min(max(np.log(gain) / np.log(self.tolerance), 0), 1), loss=cost.sum())
        else:
            monitor.warn(
                f"the solver stopped short of the optimum after {self.iterations} steps. "
                "Raise iterations."
            )
        return np.array(costs)
