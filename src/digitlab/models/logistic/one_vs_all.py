"""One-vs-all logistic regression, the learner of `kind: ova`.

It fits one logistic regression for each class, and the class with the highest output wins. The cost
is in objective.py, and the two solvers are in descent.py and newton.py. Each solver is a generator,
which takes one step at a time and yields every class's cost.
"""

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

_STEPS_BETWEEN_REPORTS = 100  # of gradient descent
_CONVERGED_CHANGE = 0.01  # the most that the cost may change in the last tenth of the descent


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
        # Rough numbers of bytes.
        per_row = 2 * shape[0] * shape[1] + 36 * classes  # its pixels, and its arrays by class
        cost_history = 16 * steps * classes
        return rows * per_row + cost_history

    def outputs_compete(self) -> bool:
        return False

    def idle_params(self) -> set[str]:
        return {"learning_rate" if self.solver == "newton" else "tolerance"}

    def exhibits(self) -> list[Exhibit]:
        """Each class's cost by iteration, and its weights as a picture."""
        costs = self.history_["cost"].T
        lines = dict(zip(self._output_names(len(costs)), costs, strict=True))
        return [Curves("cost", "iteration", lines, log_scale=True), *super().exhibits()]

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        """Run the solver. Return the (1 + pixel, class) weights, and the costs after each step."""
        X = design(examples.pixels)  # a row for each image: a 1, and then its pixels
        y = matrix(as_floats(examples.targets()).T)
        weights = matrix(np.zeros((len(y), X.shape[1])))
        l2, row_weights = self.l2, None
        if examples.sample_weight is not None:
            row_weights = matrix(with_mean_one(examples.sample_weight)[None])
            # The cost is (sum of losses + penalty) / m. The losses' weights have just been divided
            # by their mean, so the penalty is divided by it too, which keeps the same optimum.
            l2 = self.l2 / float(examples.sample_weight.mean())
        if self.solver == "gd":
            steps = descent.descend(
                X, y, weights, l2, row_weights, self.learning_rate, self.iterations
            )
            costs = self._run_descent(steps, monitor)
        else:
            weights[:] = _weights_of_the_prior(examples, columns=X.shape[1])
            sample = _preconditioner_sample(examples, X)
            steps = newton.minimise(X, y, weights, l2, row_weights, sample)
            costs = self._run_newton(steps, monitor)
        return [np.array(weights).T.copy()], {"cost": costs[1:]}

    def _run_descent(self, steps: Iterator[Array], monitor: Monitor) -> Array:
        """Take all steps of gradient descent, and return the (1 + step, class) costs.

        It raises an error if the cost ends above where it began. It warns if the cost was still
        changing noticeably in the last tenth of the steps.
        """
        costs = np.tile(next(steps).astype(float), (1 + self.iterations, 1))
        for done, cost in enumerate(steps, 1):
            costs[done] = cost
            if done % _STEPS_BETWEEN_REPORTS == 0:
                monitor.progress(done / self.iterations, loss=cost.sum())
                if not np.isfinite(cost).all():
                    break
        if not (np.isfinite(costs).all() and costs[-1].mean() <= costs[0].mean() + 1e-6):
            raise DigitlabError(
                f"learning_rate: the descent diverged at a rate of {self.learning_rate:g}: "
                "its cost ended above where it began. Lower the rate, or use solver newton."
            )
        steps_in_last_tenth = 1 + self.iterations // 10
        before_last_tenth, last = costs[[-1 - steps_in_last_tenth, -1]].sum(axis=1)
        change = abs(before_last_tenth - last) / max(before_last_tenth, 1e-30)
        if change > _CONVERGED_CHANGE:
            monitor.warn(
                f"gradient descent stopped short: its cost changed by {change:.0%} over the last "
                "tenth of the steps. Raise iterations, or use solver newton."
            )
        return costs

    def _run_newton(self, steps: Iterator[Array], monitor: Monitor) -> Array:
        """Take Newton steps until one lowers the total cost by less than `tolerance`.

        Returns the (1 + step, class) costs. It warns if `iterations` steps were not enough.
        """
        costs = [next(steps).astype(float)]
        for cost in islice(steps, self.iterations):
            gain = (costs[-1] - cost).sum()
            costs.append(cost.astype(float))
            if not np.isfinite(gain):
                raise DigitlabError("solver: the fit diverged. Scale the pixels to 0..1.")
            if gain < self.tolerance:
                break
            # The gains shrink by a roughly constant factor, so progress is measured on a log scale.
            done = np.log(gain) / np.log(self.tolerance)
            monitor.progress(min(max(done, 0), 1), loss=cost.sum())
        else:
            monitor.warn(
                f"the solver stopped short of the optimum after {self.iterations} steps. "
                "Raise iterations."
            )
        return np.array(costs)


def _weights_of_the_prior(examples: Examples, columns: int) -> Array:
    """Starting weights that ignore the pixels, and predict each class's frequency in the data.

    All weights are 0 except the intercepts in column 0, which are the frequencies' log-odds.
    """
    sizes = np.bincount(examples.labels, examples.sample_weight)
    prior = sizes[-examples.outputs :] / sizes.sum()  # a single output stands for the second class
    weights = np.zeros((examples.outputs, columns))
    weights[:, 0] = np.log(prior / (1 - prior))
    return weights


def _preconditioner_sample(examples: Examples, X: Array) -> Array:
    """Evenly spaced rows of the design matrix X, as many as the preconditioner needs."""
    stride = 1 + len(X) // preconditioner.SAMPLE_ROWS
    if stride == 1:
        return X
    return design(take(examples.pixels, slice(None, None, stride)))
