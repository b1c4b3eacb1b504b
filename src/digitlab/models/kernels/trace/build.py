"""The functions that make each kind of node. Each records its node, and returns it.

A *node* is one operation in the graph of the function that is being compiled, and stands for a
float32 matrix. The operations on traced arrays, such as those of `elementwise.py`, are written with
these functions.

If a node's rows are the pixels of several images, `node.images` is the number of those images.
Otherwise it is 0.
"""

import ctypes
import math
import zlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from digitlab.core.files import Array
from digitlab.models.kernels.memory import Panels, Shape
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import ConstantNode, Node
from digitlab.models.kernels.trace.recording import active_recording, record

N = TypeVar("N", bound=Node)
# The right operand with which each operation changes nothing, as in x - 0.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def constant(value: float, shape: Shape = (1, 1)) -> Node:
    """A node with this number in every cell. Equal constants share one node."""
    shared, key = active_recording().shared, (value, shape)
    if key not in shared:
        as_float32 = ctypes.c_float(value).value
        shared[key] = record(ConstantNode(shape, (), as_float32))
    return shared[key]


def plain_array(values: Array) -> Node:
    """A node for a copy of a plain NumPy matrix."""
    panels = Panels.of(values)
    return record(nodes.StoredNode(panels.shape, (), panels, zlib.crc32(panels.cells.data)))


def elementwise(op: str, operands: Sequence[Node], shape: Shape) -> Node:
    """A node that applies `op`, such as "add", to operands that are broadcast to this shape.

    An operation on single numbers is recorded only once, and its node is then reused. That matters
    because an optimizer computes the same numbers, such as Adam's bias correction, for each
    parameter.
    """
    if shape != (1, 1):
        return _record_or_simplify(op, operands, shape)
    shared, key = active_recording().shared, (op, *operands)
    if key not in shared:
        shared[key] = _record_or_simplify(op, operands, shape)
    return shared[key]


def _record_or_simplify(op: str, operands: Sequence[Node], shape: Shape) -> Node:
    """Record an elementwise operation, or return a simpler node that has the same value.

    An operation on constants alone becomes a constant. An operation that changes nothing, as in x *
    1, becomes its operand.
    """
    known = [each.value if isinstance(each, ConstantNode) else None for each in operands]
    if None not in known and hasattr(np, op):
        # This computes in float64. CPUs may differ in the last bits of that, but rounding the
        # constant to float32 drops those bits.
        with np.errstate(all="ignore"):
            return constant(float(getattr(np, op)(*known)), shape)
    same = unchanged_operand(op, known)
    if same is not None and operands[same].shape == shape:
        return operands[same]
    return record_by_row(nodes.ElementwiseNode(shape, tuple(operands), op))


def unchanged_operand(op: str, known: Sequence[float | None]) -> int | None:
    """The position of the operand that is itself the result, as x is in x * 1, or None.

    `known` has the value of each operand that is a constant, and None for the others.
    """
    if op == "positive":
        return 0
    if op in _NEUTRAL and known[1] == _NEUTRAL[op]:
        return 0
    if op in ("add", "multiply") and known[0] == _NEUTRAL[op]:
        return 1
    return None


def broadcast(node: Node, shape: Shape) -> Node:
    """The node broadcast to this shape. "positive" is the unary plus, which changes no value."""
    return node if node.shape == shape else elementwise("positive", [node], shape)


def product(left: Node, right: Node) -> Node:
    return record_by_row(nodes.ProductNode((left.shape[0], right.shape[1]), (left, right)))


def transpose(node: Node) -> Node:
    if isinstance(node, nodes.TransposeNode):
        return node.operands[0]
    return record(nodes.TransposeNode((node.shape[1], node.shape[0]), (node,)))


def columns(node: Node, start: int, stop: int) -> Node:
    return record_by_row(nodes.ColumnsNode((node.shape[0], stop - start), (node,), start))


def hstack(parts: Sequence[Node]) -> Node:
    heights = [part.shape[0] for part in parts]
    if len(set(heights)) != 1:
        raise ValueError(f"arrays of the lengths {heights} cannot be stacked")
    shape = heights[0], sum(part.shape[1] for part in parts)
    return parts[0] if len(parts) == 1 else record_by_row(nodes.HStackNode(shape, tuple(parts)))


def reduce_rows(op: nodes.Reduction, node: Node) -> Node:
    """A column with the sum, the maximum or the minimum of each row."""
    return record_by_row(nodes.RowReductionNode((node.shape[0], 1), (node,), op))


def reduce_columns(op: nodes.Reduction, node: Node) -> Node:
    """A row with the sum, the maximum or the minimum of each column.

    A sum is computed as a product with a row of ones. If the rows are pixels, each image is summed
    first, so that threads can divide the images among them.
    """
    if op != "sum":
        return transpose(reduce_rows(op, transpose(node)))
    if 0 < node.images < node.shape[0]:
        node = record(nodes.ImageSumsNode((node.images, node.shape[1]), (node,)))
    return product(constant(1, (1, node.shape[0])), node)


def reshape(node: Node, shape: Shape) -> Node:
    """Reshape a node to any shape of the same size.

    A `ReshapeNode` can only join whole rows, or cut each row into equal pieces. So a reshape may
    take two nodes. For example, (6, 2) becomes (4, 3) by being joined to (2, 6) and then cut.
    """
    joined = math.gcd(node.shape[0], shape[0])
    if joined < node.shape[0]:
        node = record(nodes.ReshapeNode((joined, math.prod(shape) // joined), (node,)))
    if joined < shape[0]:
        images = joined if joined > 1 else 0  # each row that is cut up counts as one image
        node = record(nodes.ReshapeNode(shape, (node,), images=images))
    return node


def record_by_row(node: N) -> N:
    """Record a node whose rows correspond to its operands' rows, and pass on their `images`."""
    for operand in node.operands:
        if operand.images and operand.shape[0] == node.shape[0]:
            node.images = operand.images
    return record(node)
