"""The check that a formula for `row_by_row` changes nothing, and treats each row on its own.

`row_by_row` applies a function (the *formula*) to batches of rows, and it is free to choose and to
pad those batches. If the formula mixed rows, as x - x.mean(axis=0) does, its answers would depend
on that choice.

The check sees each operation of the formula as a *node*. It tracks the axis of each node along
which the batch's examples lie: DOWN as in x, or ACROSS as in x.T.
"""

import numpy as np

from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.recording import Unsupported

DOWN, ACROSS = 0, 1


class IndependenceCheck:
    """A callable that gets each new node, and refuses it if it assigns or mixes a batch's rows."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._axes: dict[Node, int] = {}  # DOWN or ACROSS, for each node that depends on the batch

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
            across = ACROSS in axes
            if isinstance(node, nodes.TransposeNode):
                across = not across
            self._axes[node] = ACROSS if across else DOWN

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
                # Only x @ W and W @ x.T keep the examples apart.
                return axes not in ([DOWN, None], [None, ACROSS])
            case nodes.ConvolutionNode():
                return axes != [DOWN, None] or node.part == "filter_gradient"
        # All other nodes work along rows, or on the rows of one image. Each example must then have
        # rows of its own, in the operands and in the result.
        return ACROSS in axes or node.shape[0] % self._batch_size != 0


def operations_and_constants(graph_nodes: list[Node]) -> set[object]:
    """The set of a graph's elementwise operations and constants, ignoring their shapes.

    A plain NumPy array counts as the set of its distinct values. In a prediction, the result must
    be the same for every size of batch.
    """
    labels_and_values: set[object] = set()
    for node in graph_nodes:
        if isinstance(node, nodes.ConstantNode | nodes.ElementwiseNode):
            labels_and_values.add(node.label)
        elif isinstance(node, nodes.StoredNode) and node.checksum is not None:
            bits = node.panels.read().view(np.int32)  # as a float, NaN would not equal itself
            labels_and_values.add(frozenset(bits.ravel().tolist()))
    return labels_and_values
