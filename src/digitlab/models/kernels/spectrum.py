"""The main directions of a data matrix, by subspace iteration. LAPACK's bits vary with the CPU."""

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.kernels.jit import inner, kernel
from digitlab.models.kernels.lanes import WIDE, load, multiply_add, store, total, zeros
from digitlab.models.kernels.products import matmul

_ROUNDS = 3


def leading_directions(rows: Array, count: int) -> tuple[Array, Array]:
    """Roughly the top eigenvectors, as rows, and eigenvalues of rows' rows / len(rows).

    `rows` has a multiple of 64 columns. Directions beyond its rank come back as zeros.
    """
    mixed = stream(0, "directions").random((len(rows), count), np.float32) - np.float32(0.5)
    for _ in range(_ROUNDS):
        directions = matmul(mixed, rows, transposed=True)
        _orthonormalise(directions)
        mixed = matmul(rows, directions.T)
    return directions, np.square(mixed, dtype=np.float64).mean(axis=0)


@inner
def _dot(vectors: Array, i: int, j: int) -> float:
    sums = zeros(WIDE)
    for at in range(0, vectors.shape[1], WIDE):
        sums = multiply_add(load(vectors, i, at, WIDE), load(vectors, j, at, WIDE), sums)
    return total(sums)  # type: ignore[no-any-return]


@inner
def _add(vectors: Array, i: int, keep: float, j: int, share: float) -> None:
    for at in range(0, vectors.shape[1], WIDE):
        kept = keep * load(vectors, i, at, WIDE)
        store(vectors, i, at, multiply_add(share, load(vectors, j, at, WIDE), kept))


@kernel
def _orthonormalise(vectors: Array) -> None:
    """Gram-Schmidt, twice over to make up for rounding."""
    for i in range(len(vectors)):
        before = _dot(vectors, i, i)
        for j in range(2 * i):
            _add(vectors, i, 1.0, j % i, -float(_dot(vectors, i, j % i)))
        left = float(_dot(vectors, i, i))
        _add(vectors, i, 1 / np.sqrt(left) if left > 1e-10 * before else 0.0, i, 0.0)
