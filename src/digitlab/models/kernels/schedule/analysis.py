"""What the scheduler needs to know about a graph before it places the first node."""

import math

from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.tracer import Graph

_VIEWS = nodes.TransposeNode, nodes.ColumnsNode  # they read their operand only when they are read


def uniform_nodes(graph: Graph) -> set[Node]:
    """Those that come from constants and step numbers alone, and so are the same in every cell."""
    uniform: set[Node] = set()
    for node in graph.nodes:
        is_source = isinstance(node, nodes.ConstantNode | nodes.StepNumberNode)
        is_derived = isinstance(node, nodes.ElementwiseNode) and uniform.issuperset(node.operands)
        if is_source or is_derived:
            uniform.add(node)
    return uniform


def last_reads(graph: Graph) -> dict[Node, float]:
    """For each node, the number of the last node that reads it, directly or through views."""
    last: dict[Node, float] = dict.fromkeys(graph.results, math.inf)
    for node in reversed(graph.nodes):
        when = last[node] if isinstance(node, _VIEWS) else node.number
        for operand in node.operands:
            if when > last.get(operand, -1):
                last[operand] = when
    return last


def reads_lazily(node: Node, source: Node) -> bool:
    """Whether `source` is an operand of the node, directly or through views."""
    return any(
        operand is source or (isinstance(operand, _VIEWS) and reads_lazily(operand, source))
        for operand in node.operands
    )
