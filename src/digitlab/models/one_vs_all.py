"""One logistic regression per class. The class with the highest output wins."""

from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.settings import Count, NonNegative, Positive
from digitlab.models.estimator import Examples, History, Learner, Monitor, Weights
from digitlab.models.exhibits import Curves, Exhibit
from digitlab.models.kernels.team import together
from digitlab.models.logistic import Problem, descend, problem_of, team_for
from digitlab.models.newton import Newton

_STEPS_AT_ONCE = 200


@dataclass(kw_only=True, eq=False)
class OneVsAll(Learner):
    """One-vs-all logistic regression. Two classes share one classifier.

    solver: `newton` reaches the optimum; `gd` is plain gradient descent from zero.
    l2: the penalty is l2 / (2m) |w|^2 for m samples, so scikit-learn's C is 1 / l2.
    learning_rate: the step of `gd`.
    iterations: how many steps `gd` takes, and how many `newton` may take.
    tolerance: `newton` stops when a step lowers the sum of the costs by less than this.

    After a fit, `history_["cost"]` holds each classifier's cost after each step.
    """

    solver: Literal["newton", "gd"] = "newton"
    l2: NonNegative = 1.0
    learning_rate: Positive = 0.1
    iterations: Count = 1000
    tolerance: Positive = 1e-5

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
        problem = problem_of(examples, self.l2)
        if self.solver == "gd":
            weights, costs = self._descend(problem, monitor)
        else:
            weights, costs = self._optimise(Newton(problem, examples.pixels), monitor)
        columns = 1 + examples.shape[0] * examples.shape[1]
        return [weights[:, :columns].T.astype(np.float32, order="C")], {"cost": costs}

    def _descend(self, problem: Problem, monitor: Monitor) -> tuple[Array, Array]:
        weights = np.zeros_like(problem.gradient)
        costs = np.zeros((self.iterations, len(weights)))
        for first in range(0, self.iterations, _STEPS_AT_ONCE):
            some = costs[first : first + _STEPS_AT_ONCE]
            together(team_for(problem, 5e5), descend, problem, weights, self.learning_rate, some)
            if not np.isfinite(some).all():
                break
            monitor.progress((first + len(some)) / self.iterations, loss=some[-1].sum())
        if not (np.isfinite(costs).all() and costs[-1].mean() <= np.log(2) + 1e-6):
            raise DigitlabError(
                f"learning_rate: the descent diverged at a rate of {self.learning_rate:g}: "
                "its cost ended above where it began. Lower the rate, or use solver newton."
            )
        if (left := _recent_change(costs.sum(axis=1))) > 0.01:
            monitor.warn(
                f"gradient descent stopped short: its cost changed by {left:.0%} over the last "
                "tenth of the steps. Raise iterations, or use solver newton."
            )
        return weights, costs

    def _optimise(self, newton: Newton, monitor: Monitor) -> tuple[Array, Array]:
        steps = newton.costs()
        costs = [next(steps)]
        for cost in islice(steps, self.iterations):
            costs.append(cost)
            gain = (costs[-2] - cost).sum()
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
        return newton.weights, np.array(costs[1:])


def _recent_change(costs: Array) -> float:
    """By what share the cost changed over the last tenth of the steps."""
    earlier = costs[-2 - len(costs) // 10] if len(costs) > 1 else 2 * costs[-1]
    return float(abs(earlier - costs[-1]) / max(earlier, 1e-30))
