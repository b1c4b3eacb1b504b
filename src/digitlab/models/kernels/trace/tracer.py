"""Calling a formula on traced arrays to get its graph of nodes. `run/program.py` calls `trace`.

If the formula cannot be compiled, the error names the user's line that is at fault.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.models.kernels.memory import Panels
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.arrays import Temporary, as_traced
from digitlab.models.kernels.trace.independence import IndependenceCheck, ingredients
from digitlab.models.kernels.trace.messages import ChangesState, refusal
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.python_state import PythonState, settings_of
from digitlab.models.kernels.trace.recording import ACTIVE, Check, Recording, Unsupported, record

_INSTEAD_OF_STATE = (
    "Count with the step's number t, draw random numbers with `uniform`, keep state in "
    "w = matrix(...) or a layer's running_state(...), and return what you want to look at"
)
_CHANGES_BETWEEN_CALLS = (
    f"it differs from call to call, but a formula is recorded once. {_INSTEAD_OF_STATE}"
)
_confirmed: set[object] = set()  # the formulas that further calls have confirmed


class BatchSpec(NamedTuple):
    """What the compiler knows of one input."""

    columns: int
    sparse: bool = False  # whether it is mostly zeros


class Signature(NamedTuple):
    """What a formula is compiled for. It gets a batch of each input, and then the step numbers."""

    rows: int
    inputs: tuple[BatchSpec, ...]
    numbers: int = 0
    row_by_row: bool = False  # whether it must change nothing, and treat each row on its own


class Graph(NamedTuple):
    """What one call of a formula computes."""

    nodes: list[Node]  # all that a result or an assignment needs, in the formula's order
    results: list[Node]
    returns_tuple: bool
    matrices: list[Panels]  # the matrices that the nodes read or change
    structure: tuple[object, ...]  # equal for graphs that differ only in which matrices those are


def trace(formula: Callable[..., Any], signature: Signature) -> Graph:
    """Record the formula's graph.

    That graph stands for every step, so a new formula is called again, and must record the same.
    """
    try:
        recording = Recording([IndependenceCheck(signature.rows)] if signature.row_by_row else [])
        graph = _record(formula, signature, recording)
        first_nodes, weak_recording = recording.nodes, weakref.ref(recording)
        callers = frozenset(recording.callers.values())
        key = settings_of(formula), callers, len(first_nodes), signature.row_by_row
        del recording
        # Traced arrays refer to their recording, so it lives on only if the formula kept one.
        kept_an_array = weak_recording() is not None
        if kept_an_array or key not in _confirmed:
            _require_the_same_again(formula, signature, first_nodes, graph)
            if signature.row_by_row:
                _require_the_same_for_more_rows(formula, signature, graph)
            _confirmed.add(key)
    except Exception as error:
        is_clear = isinstance(error, MemoryError | DigitlabError)
        if is_clear and not isinstance(error, Unsupported):
            raise
        raise DigitlabError(refusal(formula, error)) from None
    return graph


def _record(formula: Callable[..., Any], signature: Signature, recording: Recording) -> Graph:
    """Call the formula once on traced arrays, and return the graph of what it needs."""
    token = ACTIVE.set(recording)
    try:
        returned = formula(*_arguments(signature))
        is_tuple = isinstance(returned, tuple)
        values = returned if is_tuple else () if returned is None else (returned,)
        results = [_result(value, signature) for value in values]
    finally:
        ACTIVE.reset(token)
        if recording.refusals:  # also if the formula caught it, or NumPy put another in its place
            raise recording.refusals[0]
    needed = _needed(recording.nodes, results)
    matrices, structure = nodes.structure_of(needed)
    return Graph(needed, results, is_tuple, matrices, (*structure, *_numbers(results)))


def _arguments(signature: Signature) -> list[Temporary]:
    """The traced arrays that the formula is called with: the batches, then the step's numbers."""
    arguments = []
    for index, (columns, sparse) in enumerate(signature.inputs):
        batch = record(nodes.InputNode((signature.rows, columns), (), index, sparse))
        arguments.append(Temporary(batch, batch.shape))
    if signature.numbers:
        row = record(nodes.InputNode((1, signature.numbers), (), len(signature.inputs), False))
        for index in range(signature.numbers):
            arguments.append(Temporary(record(nodes.StepNumberNode((1, 1), (row,), index)), ()))
    return arguments


def _result(value: Any, signature: Signature) -> Node:
    """The node of a value that the formula returned."""
    array = as_traced(value)
    if signature.row_by_row and array.shape[:-1] != (signature.rows,):
        raise Unsupported(
            f"it gives an array of {array.shape} for {signature.rows} rows. Return a row for each, "
            "as keepdims=True does"
        )
    return array.read()


def _needed(recorded: list[Node], results: list[Node]) -> list[Node]:
    """The nodes that a result or an assignment depends on, in their order."""
    needed = set(results)
    for node in reversed(recorded):
        if node in needed or isinstance(node, nodes.AssignNode):
            needed.add(node)
            needed.update(node.operands)
    return [node for node in recorded if node in needed]


def _require_the_same_again(
    formula: Callable[..., Any], signature: Signature, first_nodes: list[Node], graph: Graph
) -> None:
    """Call the formula again, and refuse it if it records other nodes or changes a variable.

    The nodes are compared during that call, so that it fails on the line that differs. Python's
    variables are compared around this second call, because the first may fill caches.
    """
    recording, before = Recording([_same_as(first_nodes)]), PythonState(formula)
    again = _record(formula, signature, recording)
    changed = PythonState(formula).changed_since(before)
    if changed:
        raise ChangesState(
            f"{changed.function} changes `{changed.name}`, but compiled steps run no Python, so "
            f"that would stand still. {_INSTEAD_OF_STATE}",
            before.function_named(changed.function),
        )
    if len(recording.nodes) != len(first_nodes) or _numbers(again.results) != _numbers(
        graph.results
    ):
        raise Unsupported(_CHANGES_BETWEEN_CALLS)


def _require_the_same_for_more_rows(
    formula: Callable[..., Any], signature: Signature, graph: Graph
) -> None:
    """Refuse a prediction whose operations or constants depend on the size of its batch.

    A batch of one row makes a simpler graph, so two rows are compared with three in its place.
    """

    def ingredients_for(rows: int) -> set[object]:
        if rows == signature.rows:
            return ingredients(graph.nodes)
        return ingredients(_record(formula, signature._replace(rows=rows), Recording()).nodes)

    rows = max(signature.rows, 2)
    if ingredients_for(rows) != ingredients_for(rows + 1):
        raise Unsupported(
            "a row's answer depends on the size of its batch, or on its place there. Use len(x) "
            "only for shapes, or use in_turn"
        )


def _same_as(first_nodes: list[Node]) -> Check:
    """A check that refuses any new node that differs from the first call's node of that number."""

    def identity(node: Node) -> object:
        if isinstance(node, nodes.StoredNode) and node.checksum is None:
            return node.panels  # it must be the very same matrix
        return _fingerprint(node), _numbers(node.operands)

    def check(node: Node) -> None:
        if node.number >= len(first_nodes) or identity(node) != identity(first_nodes[node.number]):
            raise Unsupported(_CHANGES_BETWEEN_CALLS)

    return check


def _fingerprint(node: Node) -> object:
    """What must be equal in a node from call to call, apart from its operands."""
    return node.label, node.shape, isinstance(node, nodes.StoredNode) and node.checksum


def _numbers(graph_nodes: Sequence[Node]) -> list[int]:
    return [node.number for node in graph_nodes]
