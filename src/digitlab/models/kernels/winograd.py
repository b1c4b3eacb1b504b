"""Winograd's fast convolution (Lavin and Gray, 2016), and how a layer's images are cut for it.

In one dimension, a filter g of length k gives m outputs on n = m + k - 1 inputs x. Computed
directly, they take m * k multiplications. Winograd's method computes them as

    A.T @ ((G @ g) * (B @ x))

where A, B and G are fixed matrices, and the elementwise product takes only n multiplications.

In two dimensions, the image is cut into square *tiles*. Each fixed matrix is applied to a tile's
columns and then to its rows, which turns the tile into n x n *points*. With several channels, the
elementwise product becomes a matrix product over the channels, one for each point.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.memory import CACHE_LINE, FLOAT_SIZE, LANES, Shape, ceil_div, round_up

# The method evaluates polynomials at these numbers and at infinity. With more numbers, float32
# would lose too many digits.
_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5
_TILES_AT_ONCE = 32  # a matrix product needs about this many rows to be quick
_TRANSFORM_COST = 12  # in multiply-adds, for each number transformed


class ConvolutionPlan(NamedTuple):
    """The sizes of one layer's convolution, and how its images are cut into tiles.

    A plan does not depend on the machine, so every machine computes the same results.
    """

    shape: Shape  # the height and width of an input image
    places: Shape  # the height and width of an output image
    kernel: int  # k, the side of a filter
    margin: int  # the blank pixels above an image, and to its left
    channels: int  # of the input
    filters: int  # and so the channels of the output
    group: int = 1  # how many images are worked on at once
    side: int = 0  # m, the side of a tile of outputs. With 0 there are no tiles

    @property
    def direct(self) -> bool:
        """Whether the convolution uses plain sums and no tiles, as is quicker for one channel."""
        return self.side == 0

    @property
    def span(self) -> int:
        """n = m + k - 1, the side of the tile of inputs that one tile of outputs is made from."""
        return self.side + self.kernel - 1

    @property
    def tiles(self) -> Shape:
        """How many tiles cover an image, down and across."""
        return ceil_div(self.places[0], self.side), ceil_div(self.places[1], self.side)

    @property
    def point_size(self) -> int:
        """The bytes reserved for the matrix of one point.

        That matrix has a row for each tile of the group or, for the filters' gradient, for each
        channel. The size is rounded up to an odd number of cache lines. With an even number, the
        same cell of different points would compete for the same few places in the cache.
        """
        rows = max(self.group * self.tiles[0] * self.tiles[1], self.channels)
        size = rows * row_size(max(self.channels, self.filters))
        return size | CACHE_LINE  # adds a line if the number of lines is even

    @property
    def scratch_size(self) -> int:
        """The bytes of working memory that each thread needs.

        A direct convolution keeps one image there, with its margins. Winograd's method keeps up to
        two sets of n x n points, and one spare matrix for a product.
        """
        if self.direct:
            return FLOAT_SIZE * (self.places[0] + self.kernel) * (self.places[1] + self.kernel)
        return (2 * self.span**2 + 1) * self.point_size

    @property
    def work(self) -> int:
        """Roughly how many multiply-adds the convolution of one image takes."""
        if self.direct:
            return self.places[0] * self.places[1] * self.kernel**2 * self.filters
        per_point = self.channels * self.filters + _TRANSFORM_COST * (self.channels + self.filters)
        return self.tiles[0] * self.tiles[1] * self.span**2 * per_point


def row_size(columns: int) -> int:
    """The bytes of a row of this many floats, padded to whole vectors."""
    return FLOAT_SIZE * round_up(columns, LANES)


def with_cheapest_tiles(layer: ConvolutionPlan, images: int) -> ConvolutionPlan:
    """The layer's plan with its `side` and `group` chosen, for a batch of this many images.

    The side is the one that takes the least work. The group's size is doubled until its images have
    at least `_TILES_AT_ONCE` tiles, but is then limited to the batch's size.
    """
    longest_span = len(_POINTS) + 1  # infinity is a point too
    longest_side = max(1, longest_span - layer.kernel + 1) if layer.kernel > 1 else 1
    plans = [layer._replace(side=side) for side in range(1, longest_side + 1)]
    plan = min(plans, key=lambda plan: plan.work)
    group = 1
    while group * plan.tiles[0] * plan.tiles[1] < _TILES_AT_ONCE:
        group *= 2
    return plan._replace(group=min(group, images))


@cache
def transforms(side: int, kernel: int) -> tuple[list[Array], ...]:
    """Winograd's matrices A, B and G, for m = `side` outputs and a filter of length k = `kernel`.

    A convolution is a product of polynomials. A and G evaluate polynomials of m and of k
    coefficients at the first n - 1 of `_POINTS` and at infinity. B comes from Lagrange's
    interpolation through the same points, and G's rows are divided by Lagrange's denominators.

    Each matrix is returned as a list of factors: [F1, F2] stands for F2 @ F1. The factors have more
    zeros than their product, so applying them in turn takes fewer operations.
    """
    if side == 1:
        return [np.ones((kernel, 1))], [np.eye(kernel)], [np.eye(kernel)]
    n = side + kernel - 1
    points = np.array(_POINTS[: n - 1])
    other_points = [np.delete(points, i) for i in range(n - 1)]
    # A point's row of B is the polynomial whose roots are the other points, lowest power first.
    finite_rows = [[*np.poly(roots)[::-1], 0] for roots in other_points]
    B = np.array([*finite_rows, np.poly(points)[::-1]])
    A, G = _evaluation_matrix(points, side), _evaluation_matrix(points, kernel)
    G[:-1] /= np.prod(points[:, None] - other_points, axis=1, keepdims=True)

    # The rows for the points p and -p differ only in every other sign. So they are the sum and the
    # difference of two rows that are half zeros. `pairs` forms that sum and that difference.
    pairs = np.eye(n)
    for i in range(1, n - 2, 2):
        pairs[i : i + 2, i : i + 2] = [[1, 1], [1, -1]]
    inverse_of_pairs = pairs / (pairs**2).sum(axis=1)
    return tuple([inverse_of_pairs @ matrix, pairs] for matrix in (A, B, G))


def _evaluation_matrix(points: Array, length: int) -> Array:
    """The matrix that takes a polynomial's `length` coefficients to its values at the points.

    A last row gives the value "at infinity", which is the coefficient of the highest power.
    """
    return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])


def transposed(factors: list[Array]) -> list[Array]:
    """Transpose a matrix that is given as a list of factors. The result is such a list too."""
    return [factor.T for factor in reversed(factors)]
