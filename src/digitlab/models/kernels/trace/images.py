"""The versions of the operations on images that run while a function is being compiled.

They compute nothing, and record each operation as a *node* of a graph. `vocabulary.py` has
functions of the same names, which define the operations in NumPy.

A batch of images is a matrix with a row for each pixel and a column for each channel. In a
convolution, x is the images, W is the filters, and d is the gradient of the loss with respect to
the output. A *plan* holds a convolution's sizes. It also says whether to compute the convolution by
direct sums, or in tiles by Winograd's method.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from digitlab.models.kernels.memory import LANES, Shape, ceil_div, round_up
from digitlab.models.kernels.trace import build, nodes
from digitlab.models.kernels.trace.arrays import Temporary, as_traced
from digitlab.models.kernels.trace.nodes import ConvolutionNode, Corner, Node
from digitlab.models.kernels.trace.recording import Unsupported, record
from digitlab.models.kernels.winograd import ConvolutionPlan, with_cheapest_tiles


class Window(NamedTuple):
    """A square of `kernel` pixels a side, which slides over images of `shape`."""

    shape: Shape
    kernel: int
    padding: bool  # whether the image is padded with zeros, so that the output has its size

    @property
    def places(self) -> Shape:
        """How many positions the window takes, down and across."""
        lost = 0 if self.padding else self.kernel - 1
        return self.shape[0] - lost, self.shape[1] - lost

    @property
    def margins(self) -> Shape:
        """How many blank pixels pad each axis of the image, before it and after it."""
        return ((self.kernel - 1) // 2, self.kernel // 2) if self.padding else (0, 0)


@dataclass(frozen=True)
class Patches:
    """A stand-in for the im2col matrix of the images x, which `patches` returns.

    The matrix is never stored. A product with it is recorded as a convolution.
    """

    x: Node
    window: Window
    transposed: bool = False

    @property
    def T(self) -> "Patches":
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, right: Any) -> Any:
        """Record patches @ W as a convolution, or patches.T @ d as the filters' gradient."""
        window, other = self.window, _matrix_node(right)
        images, filters = _count_images(self.x, window.shape), other.shape[1]
        x, plan = self.x, _direct_plan(window, self.x.shape[1], filters)
        if isinstance(x, nodes.ReshapeNode) and x.operands[0].shape == (images, _area(plan.shape)):
            # x is a reshape of a matrix with a row for each image, and it has one channel. Direct
            # sums can read that matrix as it is, which saves the reshape.
            x = x.operands[0]
        else:
            plan = with_cheapest_tiles(plan, images)

        places, depth = images * _area(window.places), window.kernel**2 * plan.channels
        if other.shape[0] != (places if self.transposed else depth):
            raise ValueError(f"patches of {places, depth} do not fit a matrix of {other.shape}")
        if self.transposed:
            return _traced_array(_filter_gradient(x, other, plan, images))
        z = ConvolutionNode((places, filters), (x, other), "forward", plan, images, images=images)
        return _traced_array(record(z))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported(
            "patches are compiled only in patches @ W and patches.T @ d. Do the rest to the images"
        )

    __array__ = __getitem__ = __add__ = __mul__ = __rmul__ = __sub__ = __pow__ = _refuse


def patches(x: Any, window: Window) -> Patches:
    return Patches(_matrix_node(x), window)


def _filter_gradient(x: Node, d: Node, plan: ConvolutionPlan, images: int) -> Node:
    """Record the gradient of a convolution with respect to its filters.

    The images are divided into groups of a fixed size. The convolution node gives one row for each
    group, which holds that group's gradient, flattened. The rows are then summed. The groups do not
    depend on the number of threads, so neither does the rounding of the sum.
    """
    depth = plan.kernel**2 * plan.channels  # the weights in one filter
    padded = round_up(plan.filters, LANES)  # the filters, padded to whole SIMD vectors
    shape = ceil_div(images, plan.group), depth * padded
    parts = record(ConvolutionNode(shape, (x, d), "filter_gradient", plan, images))
    total = build.reshape(build.reduce_columns("sum", parts), (depth, padded))
    return build.columns(total, 0, plan.filters)


def overlaid(rows: Any, window: Window) -> Any:
    """Record overlaid(d @ W.T, window) as a convolution's gradient with respect to its images.

    `rows` must be the result of a matrix product. The gradient is computed straight from the
    product's two factors, so the product itself is not needed.
    """
    product = rows.read()
    if not isinstance(product, nodes.ProductNode):
        raise Unsupported("overlaid is compiled only for a product. Write overlaid(d @ W.T, ...)")
    d, filters = product.operands
    images = _count_images(d, window.places)
    channels, rest = divmod(rows.shape[1], window.kernel**2)
    if rest:
        raise ValueError(f"rows of {rows.shape[1]} are no patches of {window.kernel} pixels a side")
    plan = with_cheapest_tiles(_direct_plan(window, channels, filters.shape[0]), images)
    shape = images * _area(window.shape), channels
    node = ConvolutionNode(shape, (d, filters), "input_gradient", plan, images, images=images)
    return _traced_array(record(node))


def corners(x: Any, shape: Shape) -> list[Any]:
    """Record four matrices, each with one of the four pixels of every 2x2 square of the images."""
    whole = _matrix_node(x)
    images = _count_images(whole, shape)
    halved = images * _area(_squares_per_side(shape)), whole.shape[1]
    corner_nodes = (
        nodes.CornerNode(halved, (whole,), Corner(*shape, k), images=images) for k in range(4)
    )
    return [Temporary(record(node), halved, x.dtype) for node in corner_nodes]


def from_corners(parts: list[Any], shape: Shape) -> Any:
    """Record the inverse of `corners`, which puts four matrices together as images of `shape`."""
    dtype = as_traced(parts[0]).dtype
    operands = tuple(_matrix_node(as_traced(part).astype(dtype)) for part in parts)
    if [each.shape for each in operands] != [operands[0].shape] * 4:
        raise ValueError("from_corners needs four arrays of one shape")
    images = _count_images(operands[0], _squares_per_side(shape))
    whole = images * _area(shape), operands[0].shape[1]
    node = nodes.FromCornersNode(whole, operands, shape, images=images)
    return Temporary(record(node), whole, dtype)


def neighbours(rows: Any, places: Any) -> list[Any]:
    """Record the two arrays rows[i, p] and rows[i, p + 1], for each column number p in places[i].

    Either operand may have a single row, which is then broadcast.
    """
    source, columns = _matrix_node(rows), _matrix_node(places)
    heights = source.shape[0], columns.shape[0]
    can_broadcast = heights[0] == heights[1] or 1 in heights
    if source.shape[1] < 2 or not can_broadcast:
        raise ValueError(f"rows of {source.shape} have no neighbours at places of {columns.shape}")
    shape = max(heights), columns.shape[1]
    sides = (nodes.NeighbourNode(shape, (source, columns), side) for side in (0, 1))
    return [Temporary(build.record_by_row(node), shape, as_traced(rows).dtype) for node in sides]


def _direct_plan(window: Window, channels: int, filters: int) -> ConvolutionPlan:
    """The plan for a convolution by plain sums, from which a tiled plan can be derived."""
    if min(window.places) < 1:
        raise ValueError(f"a kernel of {window.kernel} does not fit images of {window.shape}")
    geometry = window.shape, window.places, window.kernel, window.margins[0]
    return ConvolutionPlan(*geometry, channels, filters)


def _matrix_node(value: Any) -> Node:
    """The node of a value that must have two axes."""
    array = as_traced(value)
    if array.ndim != 2:
        raise ValueError(f"this needs an array of two axes, not one of {array.shape}")
    return array.read()


def _traced_array(node: Node) -> Temporary:
    return Temporary(node, node.shape)


def _count_images(pixels: Node, shape: Shape) -> int:
    """How many images of this shape a node holds, given that it has a row for each pixel."""
    if not _area(shape) or pixels.shape[0] % _area(shape):
        raise ValueError(f"{pixels.shape[0]} rows are not the pixels of whole images of {shape}")
    return pixels.shape[0] // _area(shape)


def _squares_per_side(shape: Shape) -> Shape:
    """How many 2x2 squares an image of this shape has, down and across."""
    return shape[0] // 2, shape[1] // 2


def _area(shape: Shape) -> int:
    return shape[0] * shape[1]
