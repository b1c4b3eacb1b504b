"""The objective of one-vs-all logistic regression, for all classes at once.

For each class, with logits z = X w (w[0] is the intercept), h = sigmoid(z) and y = 0 or 1:

    J = mean(-y log h - (1 - y) log(1 - h)) + l2 / (2m) |w[1:]|^2
    gradient = (X'(h - y) + l2 w[1:]) / m             Hessian = (X' diag(h (1 - h)) X + l2 I) / m

Arrays have one row per class. Signs s = 2y - 1 give the loss as log(1 + e^(-sz)), which is finite.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.estimator import Examples
from digitlab.models.kernels.design import Design, design_of, my_samples, times, times_transposed
from digitlab.models.kernels.functions import exp, flush, log1p
from digitlab.models.kernels.jit import inner, kernel
from digitlab.models.kernels.lanes import NARROW, WIDE, above, load, maximum, store, total, zeros
from digitlab.models.kernels.products import aligned_zeros
from digitlab.models.kernels.team import Member, my_share, team_size, wait_for_team


class Problem(NamedTuple):
    """The data, and room for what is computed from the latest weights."""

    design: Design
    signs: Array  # (class, sample): 1 in the class, -1 outside it, 0 past the last sample
    samples: int
    l2: float
    logits: Array  # like `signs`
    errors: Array  # like `signs`: h - y
    losses: Array  # (strip of samples, class)
    columns: Array  # (class, column) in float32: what goes into or comes out of a product
    cost: Array  # (class,)
    gradient: Array  # (class, column)


def problem_of(examples: Examples, l2: float) -> Problem:
    design, samples = design_of(examples.pixels), len(examples.labels)
    strips, padded, _ = design.by_sample.shape
    classes = np.arange(examples.classes)[-examples.outputs :]
    signs, logits, errors = (aligned_zeros(len(classes), padded) for _ in range(3))
    signs[:, :samples] = np.where(examples.labels == classes[:, None], np.float32(1), -1)
    losses = np.zeros((padded // WIDE, len(classes)))
    columns = aligned_zeros(len(classes), strips * WIDE)
    cost, gradient = np.zeros(len(classes)), np.zeros(columns.shape)
    return Problem(design, signs, samples, l2, logits, errors, losses, columns, cost, gradient)


def team_for(problem: Problem, worth_a_thread: float) -> int:
    return team_size(problem.signs.size * problem.columns.shape[1], worth_a_thread)


@kernel
def logits_of(member: Member, problem: Problem, weights: Array, logits: Array) -> None:
    """logits = weights X'"""
    first, last = my_share(member, len(weights))
    for k in range(first, last):
        for j in range(weights.shape[1]):
            problem.columns[k, j] = weights[k, j] * problem.design.scale
    wait_for_team(member)
    times_transposed(member, problem.columns, problem.design, logits)


@kernel
def cost_of(member: Member, problem: Problem, weights: Array) -> None:
    """Set `cost` and `errors`, given that `logits` are those of these weights."""
    first, last = my_samples(member, problem.design)
    for k in range(len(weights)):
        for at in range(first, last, WIDE):
            problem.losses[at // WIDE, k] = _score_strip(problem, k, at)
    wait_for_team(member)
    first, last = my_share(member, len(weights))
    for k in range(first, last):
        loss = squares = 0.0
        for part in problem.losses[:, k]:
            loss += part
        for weight in weights[k, 1:]:
            squares += weight * weight
        problem.cost[k] = (loss + problem.l2 / 2 * squares) / problem.samples


@inner
def _score_strip(problem: Problem, k: int, first: int) -> float:
    loss = zeros(NARROW)
    for at in range(first, first + WIDE, NARROW):
        sign = load(problem.signs, k, at, NARROW)
        miss = -sign * load(problem.logits, k, at, NARROW)
        small = exp(-maximum(miss, -miss))
        loss = loss + sign * sign * (maximum(miss, 0.0) + log1p(small))
        wrong = maximum(small, above(miss, 0.0)) / (1.0 + small)  # sigmoid(miss)
        store(problem.errors, k, at, flush(-sign * wrong))
    return total(loss)  # type: ignore[no-any-return]


@kernel
def pull_back(member: Member, problem: Problem, errors: Array, weights: Array, out: Array) -> None:
    """out = (errors X + l2 weights) / m: the gradient, or the Hessian times `weights`."""
    times(member, errors, problem.design, problem.columns)
    wait_for_team(member)
    first, last = my_share(member, len(weights))
    scale, penalty = problem.design.scale / problem.samples, problem.l2 / problem.samples
    for k in range(first, last):
        for j in range(weights.shape[1]):
            out[k, j] = scale * problem.columns[k, j] + (penalty * weights[k, j] if j else 0.0)


@kernel
def descend(member: Member, problem: Problem, weights: Array, rate: float, costs: Array) -> None:
    """One step of gradient descent per row of `costs`, which gets the cost after that step."""
    first, last = my_share(member, len(weights))
    for step in range(-1, len(costs)):
        if step >= 0:
            pull_back(member, problem, problem.errors, weights, problem.gradient)
            for k in range(first, last):
                for j in range(weights.shape[1]):
                    weights[k, j] -= rate * problem.gradient[k, j]
        logits_of(member, problem, weights, problem.logits)
        cost_of(member, problem, weights)
        for k in range(first, last):
            costs[max(step, 0), k] = problem.cost[k]
