"""What the scheduler needs to know about a graph of operations before it makes any kernel.

Transposes and slices of columns are called *views* here. A view is not computed at its own place in
the graph. Its operand is read later, when another node uses the view.
"""

import math

from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.tracer import Graph

VIEWS = nodes.TransposeNode, nodes.ColumnsNode


def uniform_nodes(graph: Graph) -> set[Node]:
    """The nodes that have the same value in every cell.

    These are the constants, the numbers that are given for each step (such as the learning rate),
    and the elementwise operations whose operands are all uniform.
    """
    uniform: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node, nodes.ElementwiseNode):
            if uniform.issuperset(node.operands):
                uniform.add(node)
        elif isinstance(node, (nodes.ConstantNode, nodes.StepNumberNode)):
            uniform.add(node)
    return uniform


def last_reads(graph: Graph) -> dict[Node, float]:
    """For each node, the number of the last node that reads it, directly or through views.

    Nodes are numbered in the order in which they were recorded. The graph's results are read after
    all nodes, so they get infinity.
    """
    last: dict[Node, float] = dict.fromkeys(graph.results, math.inf)
    for node in reversed(graph.nodes):
        read_at = last[node] if isinstance(node, VIEWS) else node.number
        for operand in node.operands:
            if read_at > last.get(operand, -1):
                last[operand] = read_at
    return last


def has_operand(node: Node, source: Node) -> bool:
    """Whether `source` is an operand of the node, directly or through views."""
    return any(
        operand is source or (isinstance(operand, VIEWS) and has_operand(operand, source))
        for operand in node.operands
    )
