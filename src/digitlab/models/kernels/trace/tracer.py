"""Calling a formula on traced arrays to get its graph of nodes. `run/program.py` calls `trace`.

A *formula* is the Python function that is being compiled, and a *step* is one run of it on one
batch. A *traced array* is a stand-in that has no values, and records each operation on it as a
*node*. Nodes are numbered in the order in which they are made.

If the formula cannot be compiled, the error names the user's line that is at fault.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.models.kernels.memory import Panels
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.arrays import Temporary, as_traced
from digitlab.models.kernels.trace.independence import IndependenceCheck, operations_and_constants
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
_confirmed: set[object] = set()  # a summary of each formula that has passed the checks in `trace`


class BatchSpec(NamedTuple):
    """What the compiler knows of one input."""

    columns: int
    sparse: bool = False  # whether it is mostly zeros


class Signature(NamedTuple):
    """The arguments that a formula is compiled for.

    The formula gets a batch of `rows` rows from each of the `inputs`. After the batches it gets
    `numbers` single numbers that change from step to step, such as the learning rate.
    """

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
    structure: tuple[object, ...]  # equal for two graphs that differ only in their `matrices`


def trace(formula: Callable[..., Any], signature: Signature) -> Graph:
    """Call the formula on traced arrays, and return its graph.

    Every step will run this one graph, so the formula must do the same on every call. To check
    that, the formula is called again. The check is skipped if a similar formula has passed it
    before, unless this formula has kept one of its traced arrays for later.
    """
    try:
        recording = Recording([IndependenceCheck(signature.rows)] if signature.row_by_row else [])
        graph = _record(formula, signature, recording)
        first_nodes, weak_recording = recording.nodes, weakref.ref(recording)
        callers = frozenset(recording.callers.values())
        # Formulas are similar if they have the same settings, and if the same Python functions
        # recorded the same number of nodes.
        key = settings_of(formula), callers, len(first_nodes), signature.row_by_row
        del recording
        # Each traced array refers to its recording. So the recording is still alive after the
        # `del` only if the formula has kept a traced array somewhere.
        kept_an_array = weak_recording() is not None
        if kept_an_array or key not in _confirmed:
            _require_the_same_again(formula, signature, first_nodes, graph)
            if signature.row_by_row:
                _require_the_same_for_more_rows(formula, signature, graph)
            _confirmed.add(key)
    except Exception as error:
        explains_itself = isinstance(error, MemoryError | DigitlabError)
        if explains_itself and not isinstance(error, Unsupported):
            raise
        raise DigitlabError(refusal(formula, error)) from None
    return graph


def _record(formula: Callable[..., Any], signature: Signature, recording: Recording) -> Graph:
    """Call the formula once on traced arrays, and return its graph without any unused nodes."""
    token = ACTIVE.set(recording)
    try:
        returned = formula(*_arguments(signature))
        is_tuple = isinstance(returned, tuple)
        values = returned if is_tuple else (returned,)
        if returned is None:
            values = ()
        results = [_result(value, signature) for value in values]
    finally:
        ACTIVE.reset(token)
        # Raise the first `Unsupported` error of this call, even if the formula caught that error
        # or NumPy replaced it with an error of its own.
        if recording.refusals:
            raise recording.refusals[0]
    needed = _needed(recording.nodes, results)
    matrices, structure = nodes.structure_of(needed)
    return Graph(needed, results, is_tuple, matrices, (*structure, *_node_numbers(results)))


def _arguments(signature: Signature) -> list[Temporary]:
    """The traced arrays that the formula is called with: the batches, then the step's numbers."""
    arguments = []
    for index, (columns, sparse) in enumerate(signature.inputs):
        batch = record(nodes.InputNode((signature.rows, columns), (), index, sparse))
        arguments.append(Temporary(batch, batch.shape))
    if signature.numbers:
        # The step's numbers arrive together, as one more input that has a single row.
        row = record(nodes.InputNode((1, signature.numbers), (), len(signature.inputs), False))
        for index in range(signature.numbers):
            arguments.append(Temporary(record(nodes.StepNumberNode((1, 1), (row,), index)), ()))
    return arguments


def _result(value: Any, signature: Signature) -> Node:
    """The node of a value that the formula returned. A prediction must return a row per image."""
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

    Each new node is compared with `first_nodes` as soon as it is made, so that the error points at
    the user's line that differs. Python's variables are compared before and after this second call.
    The first call is not checked in that way, because it may fill caches.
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
    same_results = _node_numbers(again.results) == _node_numbers(graph.results)
    if len(recording.nodes) != len(first_nodes) or not same_results:
        raise Unsupported(_CHANGES_BETWEEN_CALLS)


def _require_the_same_for_more_rows(
    formula: Callable[..., Any], signature: Signature, graph: Graph
) -> None:
    """Refuse a prediction whose operations or constants depend on the size of its batch.

    An example is x / len(x). To find such a formula, we trace it for one more row, and compare the
    two graphs. A batch of one row always has a simpler graph than a larger batch, so in that case
    we compare the graphs for two rows and for three.
    """

    def summary_for(rows: int) -> set[object]:
        if rows == signature.rows:
            return operations_and_constants(graph.nodes)
        resized = _record(formula, signature._replace(rows=rows), Recording())
        return operations_and_constants(resized.nodes)

    rows = max(signature.rows, 2)
    if summary_for(rows) != summary_for(rows + 1):
        raise Unsupported(
            "a row's answer depends on the size of its batch, or on its place there. Use len(x) "
            "only for shapes, or use in_turn"
        )


def _same_as(first_nodes: list[Node]) -> Check:
    """Return a check for a formula's second call, given the nodes of its first call.

    The check is called with each new node. It raises an error if the node differs from the node
    that has the same number in `first_nodes`.
    """

    def identity(node: Node) -> object:
        if isinstance(node, nodes.StoredNode) and node.checksum is None:
            return node.panels  # a `matrix(...)` must be the very same object in both calls
        return _fingerprint(node), _node_numbers(node.operands)

    def check(node: Node) -> None:
        if node.number >= len(first_nodes) or identity(node) != identity(first_nodes[node.number]):
            raise Unsupported(_CHANGES_BETWEEN_CALLS)

    return check


def _fingerprint(node: Node) -> object:
    """A node's operation and shape, and its checksum if it is the copy of a plain array.

    These must be the same in every call of the formula.
    """
    return node.label, node.shape, isinstance(node, nodes.StoredNode) and node.checksum


def _node_numbers(graph_nodes: Sequence[Node]) -> list[int]:
    return [node.number for node in graph_nodes]
