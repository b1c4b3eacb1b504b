"""Calling a formula on traced arrays to get its graph, or else saying which line is at fault."""

import traceback
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import PACKAGE
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.arrays import Temporary, as_traced
from digitlab.models.kernels.trace.independence import IndependenceCheck
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.recording import ACTIVE, Check, Recording, Unsupported, record

_COMPILER = Path(__file__).parents[1]
_LIBRARIES = Path(np.__file__).parents[1], Path(traceback.__file__).parent
_CHANGES_BETWEEN_CALLS = (
    "it differs from call to call, but a formula is recorded once. Keep state in w = matrix(...), "
    "count with the step's number t, and draw random numbers with `uniform`"
)
_repeatable: set[int] = set()  # hashes of the recordings that a second call has confirmed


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
    nodes: list[Node]  # those that a result or an assignment needs, in the formula's order
    results: list[Node]
    returns_tuple: bool


def trace(formula: Callable[..., Any], signature: Signature) -> Graph:
    """The formula's graph. It stands for every step, so a second call must give it again."""
    try:
        recording = Recording([IndependenceCheck(signature.rows)] if signature.row_by_row else [])
        graph = _record(formula, signature, recording)
        made, lifeline = recording.nodes, weakref.ref(recording)
        del recording
        # Traced arrays refer to their recording, so it lives on only if the formula kept one.
        kept_an_array = lifeline() is not None
        key = hash((getattr(formula, "__code__", None), *map(_fingerprint, made)))
        if kept_an_array or key not in _repeatable:
            _require_the_same_again(formula, signature, made, graph)
            _repeatable.add(key)
    except MemoryError:
        raise
    except Exception as error:
        raise DigitlabError(_refusal(formula, error)) from None
    return graph


def _record(formula: Callable[..., Any], signature: Signature, recording: Recording) -> Graph:
    token = ACTIVE.set(recording)
    try:
        returned = formula(*_arguments(signature))
        is_tuple = isinstance(returned, tuple)
        values = returned if is_tuple else () if returned is None else (returned,)
        results = [_result(value, signature) for value in values]
    finally:
        ACTIVE.reset(token)
    return Graph(_needed(recording.nodes, results), results, is_tuple)


def _arguments(signature: Signature) -> list[Temporary]:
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
    array = as_traced(value)
    if signature.row_by_row and array.shape[:-1] != (signature.rows,):
        raise Unsupported(
            f"it gives an array of {array.shape} for {signature.rows} rows. Return a row for each, "
            "as keepdims=True does"
        )
    return array.read()


def _needed(made: list[Node], results: list[Node]) -> list[Node]:
    needed = set(results)
    for node in reversed(made):
        if node in needed or isinstance(node, nodes.AssignNode):
            needed.add(node)
            needed.update(node.operands)
    return [node for node in made if node in needed]


def _require_the_same_again(
    formula: Callable[..., Any], signature: Signature, made: list[Node], graph: Graph
) -> None:
    """The check runs inside the second call, so that it fails on the line that differs."""
    recording = Recording([_same_as(made)])
    again = _record(formula, signature, recording)
    if len(recording.nodes) != len(made) or _numbers(again.results) != _numbers(graph.results):
        raise Unsupported(_CHANGES_BETWEEN_CALLS)


def _same_as(made: list[Node]) -> Check:
    def identity(node: Node) -> object:
        if isinstance(node, nodes.StoredNode) and node.checksum is None:
            return node.panels  # it must be the very same matrix
        return _fingerprint(node), _numbers(node.operands)

    def check(node: Node) -> None:
        if node.number >= len(made) or identity(node) != identity(made[node.number]):
            raise Unsupported(_CHANGES_BETWEEN_CALLS)

    return check


def _fingerprint(node: Node) -> object:
    return node.label, node.shape, isinstance(node, nodes.StoredNode) and node.checksum


def _numbers(some: Sequence[Node]) -> list[int]:
    return [node.number for node in some]


def _refusal(formula: Callable[..., Any], error: Exception) -> str:
    """Name the last line of the user's own that was running, or else the formula's first."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_users(each)]
    if not frames and (code := getattr(formula, "__code__", None)):
        frames = [traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)]
    what = "A formula"
    if frames:
        what = f"{frames[-1].filename}, line {frames[-1].lineno}\n    {frames[-1].line}\nThis"
    cause = str(error).strip()
    return (
        f"{what} does not compile: {cause}{'' if cause.endswith('.') else '.'}\n"
        "With NUMBA_DISABLE_JIT=1 in the environment the learners run as plain NumPy, where print, "
        "breakpoint() and all of NumPy work."
    )


def _is_users(frame: traceback.FrameSummary) -> bool:
    """The learners count as the user's own code, wherever digitlab is installed."""
    path = Path(frame.filename)
    if path.is_relative_to(PACKAGE):
        return not path.is_relative_to(_COMPILER)
    return not any(map(path.is_relative_to, _LIBRARIES))
