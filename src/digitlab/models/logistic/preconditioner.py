"""A rough inverse of logistic regression's Hessian, which speeds up the solves in newton.py.

For m images X with sigmoid outputs h, the Hessian is roughly

    curvature * X.T @ X / m + ridge * identity

where the curvature is the mean of h (1 - h), and the ridge comes from the L2 penalty. That matrix
is easy to invert along the eigenvectors of X.T @ X / m, whose eigenvalues are called variances
here. Images vary mostly along a few such principal directions, so only those are computed. All
other directions are given one small variance: half of the smallest that was computed.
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
        self.ridge = ridge + 1e-12  # so that `apply` never divides by 0

    def apply(self, vectors: Array, curvature: Array) -> Array:
        """Multiply each class's row of `vectors` by the rough inverse of that class's Hessian.

        `curvature` has a row for each class. The whole vector is scaled as if no direction were
        principal, and then its components along the principal directions are corrected.
        """
        along_principal = 1 / (curvature * self.variances + self.ridge)
        along_others = 1 / (curvature * self.variances.min() / 2 + self.ridge)
        correction = (vectors @ self.as_columns) * (along_principal - along_others)
        return along_others * vectors + correction @ self.as_rows


def _principal_directions(X: Array) -> tuple[Array, Array]:
    """Estimate the top eigenvectors and eigenvalues of X.T @ X / m, by subspace iteration.

    The eigenvectors are returned as rows. They start as random combinations of the rows of X. Each
    further round multiplies them by X.T @ X, and makes them orthonormal again.
    """
    # `in_turn` compiles these two products.
    # `in_turn` compiles these two products.
    combine_rows = in_turn(lambda coefficients: coefficients @ X, _DIRECTIONS)
    project_rows = in_turn(lambda directions: directions @ X.T, _DIRECTIONS)
    uniform = stream(0, "directions").random((_DIRECTIONS, len(X)), np.float32)
    coefficients = uniform - np.float32(0.5)
    for _ in range(_ROUNDS):
        directions = orthonormal(combine_rows(coefficients))
        coefficients = project_rows(directions)
    return directions, np.square(coefficients, dtype=float).mean(axis=1)
