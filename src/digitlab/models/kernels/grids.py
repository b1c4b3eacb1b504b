"""Images as matrices with a row for each pixel and a column for each channel, while tracing."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from digitlab.models.kernels.memory import round_up
from digitlab.models.kernels.native import LANES
from digitlab.models.kernels.tracing import Symbol, symbol
from digitlab.models.kernels.winograd import Plan, plan_for

Shape = tuple[int, int]


class Window(NamedTuple):
    """A square of `kernel` pixels a side, which slides over images of `shape`."""

    shape: Shape
    kernel: int
    padding: bool  # whether blank pixels around the image let the window stand on every pixel

    @property
    def places(self) -> Shape:
        """How many places it takes, down and across."""
        lost = 0 if self.padding else self.kernel - 1
        return self.shape[0] - lost, self.shape[1] - lost

    @property
    def margins(self) -> Shape:
        """The blank pixels before the image, and after it."""
        return ((self.kernel - 1) // 2, self.kernel // 2) if self.padding else (0, 0)


@dataclass(frozen=True)
class Patches:
    """They are never written out: only their products are computed."""

    x: Symbol
    window: Window
    transposed: bool = False

    @property
    def T(self) -> "Patches":
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, right: Any) -> Any:
        x, other, (height, width) = self.x, symbol(right), self.window.shape
        images, filters = len(x) // (height * width), other.shape[1]
        if x.op == "cut" and x.inputs[0].shape == (images, height * width):
            x = x.inputs[0]  # grey images are read where they lie
        plan = _plan(self.window, self.x.shape[1], filters, images, x is not self.x)
        places, depth = images * plan.places[0] * plan.places[1], plan.kernel**2 * plan.channels
        if len(other) != (places if self.transposed else depth):
            raise ValueError(f"patches of {places, depth} do not fit a matrix of {other.shape}")
        if not self.transposed:
            return _of_images("convolve", [x, other], (places, filters), plan, images)
        padded = round_up(filters, LANES)
        groups = -(-images // plan.group)  # each gives its part, on any number of threads
        parts = _of_images("correlate", [x, other], (groups, depth * padded), plan, images)
        return parts.sum(axis=0).reshape(depth, padded)[:, :filters]

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("patches are compiled only in patches @ W and patches.T @ d")

    __array__ = __add__ = __mul__ = __rmul__ = __sub__ = __pow__ = _refuse


def _plan(window: Window, channels: int, filters: int, images: int, grey: bool = False) -> Plan:
    geometry = window.shape, window.places, window.kernel, window.margins[0]
    return plan_for(Plan(*geometry, channels, filters, images), grey)


def _of_images(op: str, inputs: list[Symbol], shape: Shape, detail: Any, images: int) -> Symbol:
    result = Symbol(op, inputs, shape, detail)
    result.images = images
    return result


def overlaid(product: Symbol, window: Window) -> Symbol:
    if product.op != "product":
        raise TypeError("overlaid is compiled only for a product, as in overlaid(d @ W.T, ...)")
    (d, filters), (height, width) = product.inputs, window.shape
    images, channels = len(d) // window.places[0] // window.places[1], filters.shape[1]
    plan = _plan(window, channels // window.kernel**2, len(filters), images)
    return _of_images(
        "spread", [d, filters], (images * height * width, plan.channels), plan, images
    )


def corners(x: Symbol, shape: Shape) -> list[Symbol]:
    images = len(x) // (shape[0] * shape[1])
    halved = images * (shape[0] // 2) * (shape[1] // 2), x.shape[1]
    return [_of_images("corner", [x], halved, (*shape, k), images) for k in range(4)]


def from_corners(parts: list[Symbol], shape: Shape) -> Symbol:
    images = len(parts[0]) // (shape[0] // 2 * (shape[1] // 2))
    whole = images * shape[0] * shape[1], parts[0].shape[1]
    return _of_images("from_corners", parts, whole, shape, images)
