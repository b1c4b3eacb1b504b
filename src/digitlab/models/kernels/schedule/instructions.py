"""The instructions of a fused loop, which it carries out for each cell of its shape.

An instruction's position in the loop's list names its value, so `Apply("add", (0, 1))` adds the
values of the first two. `view` is a position in the loop's list of views. Instructions hold no
address, size or constant, so loops that differ only in those share their machine code.
"""

from dataclasses import dataclass
from typing import Literal

from digitlab.models.kernels.trace.nodes import Corner


@dataclass(frozen=True, slots=True)
class LoadProduct:
    """Loads the current cell of the loop's matrix product."""


@dataclass(frozen=True, slots=True)
class LoadConstant:
    """Loads one of the loop's constants."""

    index: int  # in the loop's list of constants


@dataclass(frozen=True, slots=True)
class Load:
    """Loads the current cell of a view. A single row, column or number is broadcast."""

    view: int
    form: Literal["cell", "row", "column", "number"]


@dataclass(frozen=True, slots=True)
class LoadCorner:
    """Loads one pixel of the current 2x2 square. The loop's rows are squares, the view's pixels."""

    view: int
    corner: Corner


@dataclass(frozen=True, slots=True)
class LoadNeighbour:
    """Loads column p + side of the current row of a view.

    p is the value of the instruction at position `place`, clipped to 0..last.
    """

    view: int
    place: int
    last: int
    side: int


@dataclass(frozen=True, slots=True)
class Apply:
    """Applies an elementwise operation to the values of earlier instructions."""

    op: str  # a key of `generate.primitives.PRIMITIVES`
    operands: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class StoreCell:
    """Writes a value to the current cell of a view, or to one pixel of the current 2x2 square."""

    view: int
    value: int
    corner: Corner | None = None


Instruction = LoadProduct | LoadConstant | Load | LoadCorner | LoadNeighbour | Apply | StoreCell
