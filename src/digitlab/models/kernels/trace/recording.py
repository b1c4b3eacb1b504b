"""The *recording*: the list of nodes that one call of a formula makes, in their order.

A *formula* is the function that is being compiled, and a *node* is one of its operations. While a
formula is being called, `ACTIVE` holds its recording. At other times `ACTIVE` holds None.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import CodeType
from typing import TypeVar

from digitlab.core.errors import DigitlabError
from digitlab.models.kernels.memory import Panels
from digitlab.models.kernels.trace.nodes import Node

N = TypeVar("N", bound=Node)
Check = Callable[[Node], None]


class Unsupported(DigitlabError):
    """The compiler cannot give what NumPy would. The message says what to write instead."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # The tracer raises a noted error again, so no `except` in the formula can hide it.
        if recording := ACTIVE.get():
            recording.refusals.append(self)


class Recording:
    """The nodes that one call of a formula has made so far.

    Each function in `checks` is called with every new node, and may raise an error. The user's line
    that made the node is then still running, so the traceback points at that line.
    """

    def __init__(self, checks: Sequence[Check] = ()) -> None:
        self.checks = checks
        self.nodes: list[Node] = []
        self.contents: dict[Panels, Node] = {}  # what each matrix holds at this point of the step
        self.shared: dict[object, Node] = {}  # constants and single numbers are made only once
        self.refusals: list[Unsupported] = []
        self.callers: dict[int, CodeType] = {}  # by id, the code objects that ran operations


ACTIVE: ContextVar[Recording | None] = ContextVar("recording", default=None)


def active_recording() -> Recording:
    """The recording of the formula that is being traced. Outside a formula, it raises."""
    if (recording := ACTIVE.get()) is None:
        raise Unsupported(
            "outside a formula, this needs the values of the whole matrix. Do it with np.array(w)."
        )
    return recording


def record(node: N) -> N:
    """Number the node, and add it to the recording that is under way."""
    recording = active_recording()
    node.number = len(recording.nodes)
    recording.nodes.append(node)
    for check in recording.checks:
        check(node)
    return node
