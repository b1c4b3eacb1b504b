"""The kinds of node in the graph of a *formula*, which is a function that is being compiled.

A node is one operation, and stands for the float32 matrix that it gives. That matrix never changes.
Booleans are 0 and 1. A single number is a matrix of (1, 1), and an array of one axis is one row.

A *step* is one run of the formula on one batch. A *lasting* matrix, made by `matrix(...)`, keeps
its values from step to step, as weights do. Its memory is a `Panels` object.

A node prints as its number, what it does, the numbers of its operands, and its shape:

    %3 = add %1 %2  (4, 10)
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Literal, NamedTuple

from digitlab.models.kernels.memory import Panels, Shape
from digitlab.models.kernels.winograd import ConvolutionPlan

Reduction = Literal["sum", "max", "min"]
ConvolutionPart = Literal["forward", "input_gradient", "filter_gradient"]


class Corner(NamedTuple):
    """One of the four pixels of every 2x2 square, in images of this size."""

    height: int
    width: int
    position: int  # 0 to 3, in reading order


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One operation of a formula, and the matrix that it gives."""

    shape: Shape
    operands: tuple["Node", ...]
    number: int = field(default=-1, kw_only=True)  # nodes are numbered as they are made
    # If the rows are pixels, the number of images that they belong to. Otherwise 0.
    images: int = field(default=0, kw_only=True)

    @property
    def label(self) -> str:
        """What the node does, in a few words."""
        raise NotImplementedError

    def __repr__(self) -> str:
        operands = "".join(f" %{each.number}" for each in self.operands)
        return f"%{self.number} = {self.label}{operands}  {self.shape}"


@dataclass(eq=False, repr=False, slots=True)
class InputNode(Node):
    """The current batch of one of the formula's inputs."""

    index: int
    sparse: bool  # whether it is mostly zeros, which products then skip

    @property
    def label(self) -> str:
        return f"sparse input {self.index}" if self.sparse else f"input {self.index}"


@dataclass(eq=False, repr=False, slots=True)
class StepNumberNode(Node):
    """A number that is given anew for each step, such as the learning rate.

    All of a step's numbers arrive together, as an input with a single row. That input is this
    node's operand, and `index` is the number's column in it.
    """

    index: int

    @property
    def label(self) -> str:
        return f"step number {self.index} of"


@dataclass(eq=False, repr=False, slots=True)
class ConstantNode(Node):
    """The same known number in every cell."""

    value: float

    @property
    def label(self) -> str:
        return f"constant {self.value:.9g}"


@dataclass(eq=False, repr=False, slots=True)
class StoredNode(Node):
    """The values that a lasting matrix, or the copy of a plain array, holds when a step begins."""

    panels: Panels
    # Only a plain array has a checksum. It shows whether the array differs between two calls.
    checksum: int | None = None

    @property
    def label(self) -> str:
        return "matrix" if self.checksum is None else "plain array"


@dataclass(eq=False, repr=False, slots=True)
class AssignNode(Node):
    """Writes its operand into a lasting matrix, and stands for the matrix's new values."""

    panels: Panels
    replaces: Node  # the node for the matrix's old values

    @property
    def label(self) -> str:
        return f"overwrite %{self.replaces.number} with"


@dataclass(eq=False, repr=False, slots=True)
class ElementwiseNode(Node):
    """An elementwise operation, such as "add" or "exp". The operands are broadcast to its shape."""

    op: str

    @property
    def label(self) -> str:
        return self.op


@dataclass(eq=False, repr=False, slots=True)
class ProductNode(Node):
    """The matrix product of its two operands."""

    @property
    def label(self) -> str:
        return "product"


@dataclass(eq=False, repr=False, slots=True)
class TransposeNode(Node):
    @property
    def label(self) -> str:
        return "transpose"


@dataclass(eq=False, repr=False, slots=True)
class ColumnsNode(Node):
    """Some adjacent columns of its operand, from `start` on."""

    start: int

    @property
    def label(self) -> str:
        return f"columns {self.start}:{self.start + self.shape[1]} of"


@dataclass(eq=False, repr=False, slots=True)
class HStackNode(Node):
    """Its operands, side by side."""

    @property
    def label(self) -> str:
        return "hstack"


@dataclass(eq=False, repr=False, slots=True)
class RowReductionNode(Node):
    """A column with one number for each row of its operand."""

    op: Reduction

    @property
    def label(self) -> str:
        return f"row {self.op}"


@dataclass(eq=False, repr=False, slots=True)
class ReshapeNode(Node):
    """A reshape that joins several rows into each new row, or cuts each row into equal pieces."""

    @property
    def label(self) -> str:
        return "reshape"


@dataclass(eq=False, repr=False, slots=True)
class ImageSumsNode(Node):
    """A row for each image, with the sum over its pixels."""

    @property
    def label(self) -> str:
        return "image sums"


@dataclass(eq=False, repr=False, slots=True)
class NeighbourNode(Node):
    """Picks columns from each row: cell (i, j) is rows[i, places[i, j] + side].

    The operands are `rows` and `places`. `side` is 0 for the pixel at a place, and 1 for the pixel
    on its right.
    """

    side: int

    @property
    def label(self) -> str:
        return f"neighbour {self.side} in"


@dataclass(eq=False, repr=False, slots=True)
class CornerNode(Node):
    """One pixel of each 2x2 square of its operand."""

    corner: Corner

    @property
    def label(self) -> str:
        return f"corner {self.corner.position} of"


@dataclass(eq=False, repr=False, slots=True)
class FromCornersNode(Node):
    """Images that are put together from four operands, each with one pixel of every 2x2 square."""

    image_shape: Shape

    @property
    def label(self) -> str:
        return "from corners"


@dataclass(eq=False, repr=False, slots=True)
class ConvolutionNode(Node):
    """A convolution z of images x with filters W, or one of its two gradients.

    d is the gradient of the loss with respect to z.

    part              operands   result
    forward           x, W       z
    input_gradient    d, W.T     the gradient with respect to x
    filter_gradient   x, d       a row for each group of images. The rows sum to the gradient for W
    """

    part: ConvolutionPart
    plan: ConvolutionPlan
    batch_size: int

    @property
    def label(self) -> str:
        return f"convolution {self.part}"


def structure_of(graph_nodes: list[Node]) -> tuple[list[Panels], list[object]]:
    """Split a graph into the matrices that it stores, and a description of everything else.

    The description is a list that can be compared with `==`. It refers to each stored matrix only
    by its position in the first list. So two fits of one model, each with its own weights, have
    equal descriptions, and can share their compiled code.
    """
    places: dict[Panels, int] = {}
    structure: list[object] = []
    for node in graph_nodes:
        kind: type = type(node)
        structure += kind, _plain_fields(kind)(node), *map(_number_of, node.operands)
        if isinstance(node, ConstantNode):
            structure.append(node.value.hex())  # as floats, 0 equals -0 and NaN equals nothing
        elif isinstance(node, (StoredNode, AssignNode)):
            place = places.setdefault(node.panels, len(places))
            replaced = node.replaces.number if isinstance(node, AssignNode) else None
            structure.append((place, node.panels.cells.itemsize, replaced))
    return list(places), structure


_number_of = attrgetter("number")


@cache
def _plain_fields(kind: type[Node]) -> Callable[[Node], object]:
    """Return a function that gets a node's simple fields, such as its shape and its number.

    It leaves out the fields that `structure_of` must not compare directly, such as other nodes.
    """
    left_out = "operands", "value", "panels", "checksum", "replaces"
    return attrgetter(*(each.name for each in fields(kind) if each.name not in left_out))


def is_sparse(node: Node) -> bool:
    """Whether the node is a sparse input, or the transpose of one."""
    source = node.operands[0] if isinstance(node, TransposeNode) else node
    return isinstance(source, InputNode) and source.sparse
