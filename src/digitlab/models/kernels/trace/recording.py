"""The list of the nodes that one call of a formula makes, in the order in which it makes them."""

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
        if recording := ACTIVE.get():  # so that no `except` in the formula can hide it
            recording.refusals.append(self)


class Recording:
    """The nodes that one call of a formula has made so far.

    Each of `checks` sees every new node, and can refuse it while the user's line is still running.
    """

    def __init__(self, checks: Sequence[Check] = ()) -> None:
        self.checks = checks
        self.nodes: list[Node] = []
        self.contents: dict[Panels, Node] = {}  # what each matrix holds at this point of the step
        self.shared: dict[object, Node] = {}  # constants and single numbers are made only once
        self.refusals: list[Unsupported] = []
        self.callers: dict[int, CodeType] = {}  # the code that asked for operations, by its id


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
