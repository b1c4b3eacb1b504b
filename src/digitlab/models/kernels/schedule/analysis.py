"""What the scheduler needs to know about a graph before it places the first node."""

import math

from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.tracer import Graph

VIEWS = nodes.TransposeNode, nodes.ColumnsNode  # they read their operand only when they are read


def uniform_nodes(graph: Graph) -> set[Node]:
    """The nodes that have one value in all cells, as they come from constants and step numbers."""
    uniform: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node, nodes.ElementwiseNode):
            if uniform.issuperset(node.operands):
                uniform.add(node)
        elif isinstance(node, (nodes.ConstantNode, nodes.StepNumberNode)):
            uniform.add(node)
    return uniform


def last_reads(graph: Graph) -> dict[Node, float]:
    """For each node, the number of the last node that reads it, directly or through views."""
    last: dict[Node, float] = dict.fromkeys(graph.results, math.inf)
    for node in reversed(graph.nodes):
        when = last[node] if isinstance(node, VIEWS) else node.number
        for operand in node.operands:
            if when > last.get(operand, -1):
                last[operand] = when
    return last


def has_operand(node: Node, source: Node) -> bool:
    """Whether `source` is an operand of the node, directly or through views."""
    return any(
        operand is source or (isinstance(operand, VIEWS) and has_operand(operand, source))
        for operand in node.operands
    )
