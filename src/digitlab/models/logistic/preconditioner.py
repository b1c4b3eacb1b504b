"""A rough inverse of logistic regression's Hessian, which speeds up the solves in newton.py.

The Hessian is about curvature X'X / m + ridge, where the curvature is the mean of h (1 - h). Images
vary mostly along a few principal directions. Along those the Hessian is inverted, and all the other
directions are taken to have one small variance.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.kernels.vocabulary import in_turn, matrix, orthonormal

SAMPLE_ROWS = 2048  # enough to show the data's principal directions
_DIRECTIONS = 64
_ROUNDS = 3  # of subspace iteration


class Preconditioner:
    """Multiplies by the rough inverse of the Hessian, made from a sample of the rows of X."""

    def __init__(self, sample: Array, ridge: float) -> None:
        directions, self.variances = _principal_directions(sample)
        self.as_rows, self.as_columns = matrix(directions), matrix(directions.T)
        self.ridge = ridge + 1e-12

    def apply(self, vectors: Array, curvature: Array) -> Array:
        """Each class's row of `vectors` times the inverse for that class's `curvature`."""
        along_principal = 1 / (curvature * self.variances + self.ridge)
        along_others = 1 / (curvature * self.variances.min() / 2 + self.ridge)
        correction = (vectors @ self.as_columns) * (along_principal - along_others)
        return along_others * vectors + correction @ self.as_rows


def _principal_directions(X: Array) -> tuple[Array, Array]:
    """Roughly the top eigenvectors, as rows, and eigenvalues of X'X / m, by subspace iteration."""
    combine_rows = in_turn(lambda coefficients: coefficients @ X, _DIRECTIONS)
    project_rows = in_turn(lambda directions: directions @ X.T, _DIRECTIONS)
    uniform = stream(0, "directions").random((_DIRECTIONS, len(X)), np.float32)
    coefficients = uniform - np.float32(0.5)
    for _ in range(_ROUNDS):
        directions = orthonormal(combine_rows(coefficients))
        coefficients = project_rows(directions)
    return directions, np.square(coefficients, dtype=float).mean(axis=1)
