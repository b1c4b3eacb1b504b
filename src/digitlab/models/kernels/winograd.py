"""Winograd's way to convolve (Lavin and Gray, 2016), and how a layer's images are cut for it.

In one dimension, m outputs of a filter g on n = m + k - 1 inputs x are A'((G g) * (B x)), which
takes n products in place of m k. In two, each matrix is applied down and then across a *tile* of
the image, and * is a matrix product over the channels, one for each of the n x n *points*.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.memory import CACHE_LINE, FLOAT_SIZE, LANES, Shape, round_up

_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5  # with more of them, float32 would lose too many digits
_TILES_AT_ONCE = 32
_TRANSFORM_COST = 12  # in multiply-adds, for each number transformed


class ConvolutionPlan(NamedTuple):
    """The sizes of one layer's convolution, and how it is cut into tiles.

    Nothing in it depends on the machine, so no result does.
    """

    shape: Shape  # of an image before it
    places: Shape  # and after it
    kernel: int  # k, the side of a filter
    margin: int  # the blank pixels above an image, and to its left
    channels: int
    filters: int
    group: int = 1  # the images that are worked on at once
    side: int = 0  # m, the side of a tile of outputs. With 0 there are no tiles

    @property
    def direct(self) -> bool:
        """Whether it uses plain sums and no tiles, which is quicker for one channel."""
        return self.side == 0

    @property
    def span(self) -> int:
        """n, the side of a tile of inputs."""
        return self.side + self.kernel - 1

    @property
    def tiles(self) -> Shape:
        """How many tiles cover an image, down and across."""
        return -(-self.places[0] // self.side), -(-self.places[1] // self.side)

    @property
    def point_size(self) -> int:
        """The bytes of one point's matrix, in an odd number of cache lines to avoid conflicts."""
        rows = max(self.group * self.tiles[0] * self.tiles[1], self.channels)
        return rows * row_size(max(self.channels, self.filters)) | CACHE_LINE

    @property
    def scratch_size(self) -> int:
        """The bytes that each thread needs: for an image with margins, or for two sets of tiles."""
        if self.direct:
            return FLOAT_SIZE * (self.places[0] + self.kernel) * (self.places[1] + self.kernel)
        return (2 * self.span**2 + 1) * self.point_size

    @property
    def work(self) -> int:
        """Roughly the multiply-adds for an image."""
        if self.direct:
            return self.places[0] * self.places[1] * self.kernel**2 * self.filters
        per_point = self.channels * self.filters + _TRANSFORM_COST * (self.channels + self.filters)
        return self.tiles[0] * self.tiles[1] * self.span**2 * per_point


def row_size(columns: int) -> int:
    """The bytes of a row of this many floats, padded to whole vectors."""
    return FLOAT_SIZE * round_up(columns, LANES)


def with_cheapest_tiles(layer: ConvolutionPlan, images: int) -> ConvolutionPlan:
    """Choose the tiles' side, and a group of images that has enough tiles for a quick product."""
    longest = max(1, len(_POINTS) + 2 - layer.kernel) if layer.kernel > 1 else 1
    plans = [layer._replace(side=side) for side in range(1, longest + 1)]
    plan = min(plans, key=lambda plan: plan.work)
    doublings = ((_TILES_AT_ONCE - 1) // (plan.tiles[0] * plan.tiles[1])).bit_length()
    return plan._replace(group=min(2**doublings, images))


@cache
def transforms(side: int, kernel: int) -> tuple[list[Array], ...]:
    """Winograd's matrices A, B and G for tiles with this side, each as factors to apply in turn."""
    if side == 1:
        return [np.ones((kernel, 1))], [np.eye(kernel)], [np.eye(kernel)]
    n = side + kernel - 1
    points = np.array(_POINTS[: n - 1])
    others = [np.delete(points, i) for i in range(n - 1)]
    B = np.array([*([*np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]])
    A, G = (np.vstack([np.vander(points, k, True), np.eye(k)[-1]]) for k in (side, kernel))
    G[:-1] /= np.prod(points[:, None] - others, axis=1, keepdims=True)
    pairs = np.eye(n)  # the rows for p and -p are a sum and a difference of sparser ones
    for i in range(1, n - 2, 2):
        pairs[i : i + 2, i : i + 2] = [[1, 1], [1, -1]]
    halves = pairs / (pairs**2).sum(axis=1)
    return tuple([halves @ matrix, pairs] for matrix in (A, B, G))


def transposed(factors: list[Array]) -> list[Array]:
    """The factors of the transpose of a matrix that is given as factors."""
    return [factor.T for factor in reversed(factors)]
