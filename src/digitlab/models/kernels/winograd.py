"""Winograd's way to convolve (Lavin and Gray, 2016), and how a layer's images are cut for it.

In one dimension, m outputs of a filter g on n = m + k - 1 inputs x are A'((G g) * (B x)), which
takes n products for m k. In two, each matrix is applied down and then across, and * is a matrix
product over the channels.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.memory import round_up
from digitlab.models.kernels.native import LANES

_POINTS = 0, 1, -1, 2, -2, 0.5, -0.5  # with more of them, float32 would lose too many digits
_TILES_AT_ONCE = 32
_TRANSFORM_COST = 12  # in multiply-adds, for each number transformed


class Plan(NamedTuple):
    """One layer's convolution. Nothing in it depends on the machine, so no result does."""

    shape: tuple[int, int]  # of an image before it
    places: tuple[int, int]  # and after it
    kernel: int
    margin: int
    channels: int
    filters: int
    group: int  # the images that are worked on at once
    side: int = 0  # m, of a tile of outputs. With 0 the sums are taken directly

    @property
    def span(self) -> int:
        """n, the side of a tile of inputs."""
        return self.side + self.kernel - 1

    @property
    def tiles(self) -> tuple[int, int]:
        return -(-self.places[0] // self.side), -(-self.places[1] // self.side)

    @property
    def slot(self) -> int:
        """The bytes for one point. An odd number of lines spreads the points over the cache."""
        rows = max(self.group * self.tiles[0] * self.tiles[1], self.channels)
        return rows * pitch_of(max(self.channels, self.filters)) | 64

    @property
    def scratch(self) -> int:
        """The bytes that each thread needs: for two sets of tiles, or for an image with margins."""
        if self.side:
            return (2 * self.span**2 + 1) * self.slot
        return 4 * (self.places[0] + self.kernel) * (self.places[1] + self.kernel)

    @property
    def work(self) -> int:
        """Roughly the multiply-adds for an image."""
        if not self.side:
            return self.places[0] * self.places[1] * self.kernel**2 * self.filters
        each = self.channels * self.filters + _TRANSFORM_COST * (self.channels + self.filters)
        return self.tiles[0] * self.tiles[1] * self.span**2 * each


def pitch_of(columns: int) -> int:
    return 4 * round_up(columns, LANES)


def plan_for(layer: Plan, direct: bool) -> Plan:
    """With the cheapest tiles. `layer.group` is the number of images."""
    if direct:
        return layer._replace(group=1)
    sides = range(1, max(2, len(_POINTS) + 3 - layer.kernel) if layer.kernel > 1 else 2)
    plan = min((layer._replace(side=side) for side in sides), key=lambda plan: plan.work)
    doublings = ((_TILES_AT_ONCE - 1) // (plan.tiles[0] * plan.tiles[1])).bit_length()
    return plan._replace(group=min(2**doublings, layer.group))


@cache
def matrices(side: int, kernel: int) -> tuple[list[Array], ...]:
    """A, B and G, each as factors to apply in turn. A tile of one output needs no trick."""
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
    return [factor.T for factor in reversed(factors)]
