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
    """This cell of the loop's matrix product."""


@dataclass(frozen=True, slots=True)
class LoadConstant:
    index: int  # in the loop's list of constants


@dataclass(frozen=True, slots=True)
class Load:
    """This cell of a view. One of a single column, or a single number, is broadcast."""

    view: int
    form: Literal["cell", "column", "number"]


@dataclass(frozen=True, slots=True)
class LoadCorner:
    """The loop's rows are 2x2 squares, and the view's are pixels. This loads one of the four."""

    view: int
    corner: Corner


@dataclass(frozen=True, slots=True)
class LoadNeighbour:
    """From this row of a view, the column `side` after the value `place`, clipped to 0..last."""

    view: int
    place: int
    last: int
    side: int


@dataclass(frozen=True, slots=True)
class Apply:
    op: str  # a key of `generate.primitives.PRIMITIVES`
    operands: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class StoreCell:
    """Write a value to this cell of a view, or to one pixel of this square."""

    view: int
    value: int
    corner: Corner | None = None


Instruction = LoadProduct | LoadConstant | Load | LoadCorner | LoadNeighbour | Apply | StoreCell
