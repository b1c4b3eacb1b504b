"""The check that a formula for `row_by_row` changes nothing, and treats each row on its own.

`row_by_row` cuts and pads its batches as it likes, so any other formula would give answers that
depend on that. The check follows the axis along which the batch's rows lie, from node to node.
"""

import numpy as np

from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.recording import Unsupported

DOWN, ACROSS = 0, 1


class IndependenceCheck:
    """Is called with each new node, and refuses one that assigns or that mixes a batch's rows."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._axes: dict[Node, int] = {}  # of the nodes that depend on the batch

    def __call__(self, node: Node) -> None:
        if isinstance(node, nodes.AssignNode):
            raise Unsupported(
                "a prediction must not change a matrix. Assign only in training, or use in_turn"
            )
        axes = [self._axes.get(each) for each in node.operands]
        if isinstance(node, nodes.InputNode):
            self._axes[node] = DOWN
        elif DOWN in axes or ACROSS in axes:
            if self._mixes_rows(node, axes):
                raise Unsupported(
                    "it mixes the rows of a batch, so an image's answer would depend on the other "
                    "images. Work along axis=1, or use a matrix(...) that was filled in training"
                )
            flips = isinstance(node, nodes.TransposeNode)
            self._axes[node] = ACROSS if (ACROSS in axes) != flips else DOWN

    def _mixes_rows(self, node: Node, axes: list[int | None]) -> bool:
        """Whether a cell of the node depends on several rows of the batch.

        `axes` says for each operand along which axis the batch lies, or None if it has no batch.
        """
        match node:
            case nodes.TransposeNode():
                return False
            case nodes.ElementwiseNode():
                return DOWN in axes and ACROSS in axes
            case nodes.ProductNode():
                return axes not in ([DOWN, None], [None, ACROSS])
            case nodes.ConvolutionNode():
                return axes != [DOWN, None] or node.part == "filter_gradient"
        return ACROSS in axes or node.shape[0] % self._batch_size != 0


def ingredients(graph_nodes: list[Node]) -> set[object]:
    """The set of a graph's elementwise operations and known numbers, whatever their shapes.

    In a prediction, these must not depend on the batch's size.
    """
    labels_and_values: set[object] = set()
    for node in graph_nodes:
        if isinstance(node, nodes.ConstantNode | nodes.ElementwiseNode):
            labels_and_values.add(node.label)
        elif isinstance(node, nodes.StoredNode) and node.checksum is not None:
            labels_and_values.add(frozenset(node.panels.read().view(np.int32).ravel().tolist()))
    return labels_and_values
