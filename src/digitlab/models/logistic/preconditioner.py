"""A rough inverse of logistic regression's Hessian, with which `newton` needs far fewer products.

The Hessian is about curvature X'X / m + ridge, where the curvature is the mean of h (1 - h).
Images vary along a few main directions. Along those it is inverted, and all the other directions
are taken to have one small variance.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.kernels.vocabulary import in_turn, matrix, orthonormal

SAMPLE = 2048  # so many rows show the data's main directions
_DIRECTIONS, _ROUNDS = 64, 3


class Preconditioner:
    def __init__(self, sample: Array, ridge: float) -> None:
        directions, self.variances = _main_directions(sample)
        self.as_rows, self.as_columns = matrix(directions), matrix(directions.T)
        self.ridge = ridge + 1e-12

    def apply(self, vectors: Array, curvature: Array) -> Array:
        along = 1 / (curvature * self.variances + self.ridge)
        across = 1 / (curvature * self.variances.min() / 2 + self.ridge)
        return across * vectors + ((vectors @ self.as_columns) * (along - across)) @ self.as_rows


def _main_directions(X: Array) -> tuple[Array, Array]:
    """Roughly the top eigenvectors, as rows, and eigenvalues of X'X / m, by subspace iteration."""
    combine_rows = in_turn(lambda amounts: amounts @ X, _DIRECTIONS)
    project_rows = in_turn(lambda directions: directions @ X.T, _DIRECTIONS)
    amounts = stream(0, "directions").random((_DIRECTIONS, len(X)), np.float32) - np.float32(0.5)
    for _ in range(_ROUNDS):
        directions = orthonormal(combine_rows(amounts))
        amounts = project_rows(directions)
    return directions, np.square(amounts, dtype=float).mean(axis=1)
