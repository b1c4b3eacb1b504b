"""The kinds of kernel. A kernel is one pass over memory, which the threads divide among them.

A *step* processes one batch. It runs its kernels in order, and all threads finish one kernel before
any thread begins the next. A *view* says where in memory a matrix lies. A sparse view lists only
the matrix's nonzero cells.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from digitlab.models.kernels.memory import Buffer, BufferView, Shape, SparseView
from digitlab.models.kernels.schedule.instructions import Instruction, Load, StoreCell
from digitlab.models.kernels.trace.nodes import ConvolutionPart, Corner, Reduction
from digitlab.models.kernels.winograd import ConvolutionPlan

_SPARSE_FRACTION = 0.25  # the usual fraction of a sparse input that is not 0


class Kernel:
    """The base class of all kinds of kernel."""

    images: int = 0  # the number of images if the kernel treats each on its own, and otherwise 0

    @property
    def views(self) -> list[BufferView]:
        """All the matrices that the kernel reads or writes."""
        raise NotImplementedError

    @property
    def work(self) -> float:
        """The kernel's cost, roughly, in multiply-adds."""
        rows, columns = self.views[0].shape
        return rows * columns

    def temporary_buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.views if view.buffer.temporary]


@dataclass(eq=False)
class ReadKernel(Kernel):
    """Reads one batch of the input with number `index`, and converts it to floats.

    It stores the whole batch in `dense`, and lists the nonzero cells in `sparse`. Either is None if
    no later kernel needs that form.
    """

    index: int
    shape: Shape
    dense: BufferView | None = None
    sparse: SparseView | None = None

    @property
    def views(self) -> list[BufferView]:
        dense = [self.dense] if self.dense else []
        sparse = [self.sparse.entries, self.sparse.counts] if self.sparse else []
        return dense + sparse


@dataclass(eq=False)
class WriteKernel(Kernel):
    """Copies one of a step's results to the caller's array."""

    index: int
    source: BufferView

    @property
    def views(self) -> list[BufferView]:
        return [self.source]


@dataclass(eq=False)
class UnaryKernel(Kernel):
    """A kernel that reads one dense matrix and writes another."""

    source: BufferView
    out: BufferView

    @property
    def views(self) -> list[BufferView]:
        return [self.source, self.out]


class TransposeKernel(UnaryKernel):
    """Writes the transpose of a dense matrix."""


@dataclass(eq=False)
class RowReductionKernel(UnaryKernel):
    """Writes a column with the sum, the maximum or the minimum of each row."""

    op: Reduction


@dataclass(eq=False)
class RegroupKernel(UnaryKernel):
    """Reshapes between a row for each pixel and a row for each image.

    If `out` has fewer rows than `source`, the rows of each image are joined into one long row. If
    `out` has more rows, each long row is cut up. With `sums`, the rows of each image are added up
    instead of joined.
    """

    sums: bool = False
    images: int = 0


@dataclass(eq=False)
class FilterKernel(UnaryKernel):
    """Transforms a convolution's filters for Winograd's method (see `winograd.py`)."""

    part: ConvolutionPart
    plan: ConvolutionPlan


@dataclass(eq=False)
class SparseTransposeKernel(Kernel):
    """Transposes a sparse matrix. Each thread makes a whole copy of its own."""

    source: SparseView
    out: SparseView

    @property
    def views(self) -> list[BufferView]:
        return [*self.source, *self.out]


@dataclass(eq=False)
class ConvolutionKernel(Kernel):
    """A convolution or one of its gradients. `ConvolutionNode` says what the operands are."""

    part: ConvolutionPart
    plan: ConvolutionPlan
    first: BufferView
    second: BufferView
    out: BufferView
    images: int = 0

    @property
    def views(self) -> list[BufferView]:
        return [self.first, self.second, self.out]

    @property
    def work(self) -> float:
        return self.images * self.plan.work


class Factors(NamedTuple):
    """The two sides of a matrix product."""

    left: BufferView | SparseView
    right: BufferView
    left_transposed: bool = False  # whether the view is of the left factor's transpose
    right_is_bytes: bool = False

    @property
    def depth(self) -> int:
        """How many terms each sum has."""
        return self.right.shape[0]

    @property
    def views(self) -> list[BufferView]:
        return [*(self.left if isinstance(self.left, SparseView) else [self.left]), self.right]


class OuterProduct(NamedTuple):
    """Marks the instruction of a loop that computes x.T @ d, where x is one sparse image.

    That product is 0 in the row of each blank pixel, so the loop may be able to skip those rows.
    """

    instruction: int  # its position in the loop
    nonzero: SparseView  # the nonzero pixels of x


@dataclass(eq=False)
class FusedLoop(Kernel):
    """Several elementwise operations on matrices of one shape, done in a single pass.

    The loop carries out its `instructions` for each cell. One of its inputs may be a matrix
    product. The product is computed a block at a time, and each block is used while it is in the L1
    cache.
    """

    shape: Shape
    images: int = 0
    product: Factors | None = None
    instructions: list[Instruction] = field(default_factory=list)
    operands: list[BufferView] = field(default_factory=list)  # what the instructions load and store
    constants: list[float] = field(default_factory=list)
    outer_product: OuterProduct | None = None
    only_rows: SparseView | None = None  # if set, it visits only the rows that are listed there
    assigns: bool = False  # whether it changes a matrix that outlasts the step

    def add(self, instruction: Instruction) -> int:
        """Append an instruction, and return the position that names its value."""
        self.instructions.append(instruction)
        return len(self.instructions) - 1

    def add_operand(self, view: BufferView) -> int:
        """Add the view to the loop's operands if it is new, and return its position among them."""
        if view not in self.operands:
            self.operands.append(view)
        return self.operands.index(view)

    def load_of(self, view: BufferView) -> Load:
        """The instruction that loads a view, broadcast to the loop's shape."""
        index = self.add_operand(view.broadcast())
        if view.shape == (1, 1):
            return Load(index, "number")
        if view.shape[0] == 1 and self.shape[0] > 1:
            return Load(index, "row")
        return Load(index, "column" if view.shape[1] == 1 else "cell")

    def store(self, value: int, out: BufferView, corner: Corner | None = None) -> None:
        """Append an instruction that writes the value of instruction number `value` to `out`."""
        self.add(StoreCell(self.add_operand(out), value, corner))

    @property
    def is_sparse(self) -> bool:
        """Whether the loop skips blank pixels, either as whole rows or as terms of its product."""
        has_sparse_factor = self.product and isinstance(self.product.left, SparseView)
        return bool(self.only_rows or has_sparse_factor)

    @property
    def views(self) -> list[BufferView]:
        return [
            *self.operands,
            *(self.product.views if self.product else []),
            *(self.only_rows or []),
        ]

    @property
    def work(self) -> float:
        cells = self.shape[0] * self.shape[1] * (_SPARSE_FRACTION if self.is_sparse else 1)
        product_terms = self.product.depth if self.product else 0
        return cells * (1 + len(self.instructions) + product_terms)


@dataclass(eq=False)
class Chain(Kernel):
    """Several kernels that each treat every image on its own, and that run together.

    A thread takes `group` images through all the `members`, and then starts on the next images.
    That keeps the intermediate results in the cache.
    """

    images: int = 0
    group: int = 1
    members: list[Kernel] = field(default_factory=list)

    @property
    def views(self) -> list[BufferView]:
        return [view for member in self.members for view in member.views]

    @property
    def work(self) -> float:
        return sum(member.work for member in self.members)
