"""The instructions of a fused loop, which the loop carries out for each cell of a matrix.

A value is known by the position of its instruction in the loop's list. So `Apply("add", (0, 1))`
adds the values of the first two instructions. A field named `view` is a position in the loop's list
of operands, which are the matrices that it reads and writes.

The addresses of those matrices and the values of constants are not part of the instructions. So
loops that differ only in addresses and constants share their machine code.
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
    # "cell" is a whole matrix. The other forms are a single row, column or number to broadcast.
    form: Literal["cell", "row", "column", "number"]


@dataclass(frozen=True, slots=True)
class LoadCorner:
    """Loads one of the four pixels of the current 2x2 square of an image.

    The loop has a row for each square, and the matrix that it reads has a row for each pixel.
    """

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
