"""Turning a graph of operations into a list of kernels.

A *node* is one operation, and stands for the matrix that it gives. A *kernel* is one pass over
memory. A *fused loop* is a kernel that carries out a list of instructions for each cell of one
shape, and a value in the loop is known by the *position* of its instruction in that list. A *view*
says where a matrix lies in memory: either row by row, or in *panels* of 64 columns.

The scheduler goes through the nodes in order, and keeps one fused loop *open*, which means that
nodes can still join it. An elementwise node of the loop's shape joins the loop. A node of another
shape closes the loop and opens a new one. Any other kind of kernel runs before the open loop,
unless it needs one of the loop's values. In that case the loop is closed first.

Three things are deferred until another node needs them:

- A loop stores a value in memory only when another kernel turns out to need that value.
- A matrix product joins the loop of the first node that uses it.
- An input, a transpose or a slice of columns is prepared in the form that its reader needs.

A node is *uniform* if it has the same value in every cell, because it is made only of constants and
of numbers that are given for each step, such as the learning rate.
"""

from digitlab.models.kernels.memory import FLOAT_SIZE, LANES, Buffer, BufferView, Shape, SparseView
from digitlab.models.kernels.schedule import instructions, kernels
from digitlab.models.kernels.schedule.allocation import matrix_views
from digitlab.models.kernels.schedule.analysis import VIEWS, has_operand, last_reads, uniform_nodes
from digitlab.models.kernels.schedule.chains import chained
from digitlab.models.kernels.schedule.kernels import FusedLoop, Kernel
from digitlab.models.kernels.schedule.sparse_updates import skip_blank_rows
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node, is_sparse
from digitlab.models.kernels.trace.tracer import Graph
from digitlab.models.kernels.winograd import row_size

# A uniform value that takes only these operations is recomputed in each loop that needs it. A
# single number that takes any other operation is computed once, at the start of the step.
_CHEAP = {"add", "subtract", "multiply", "negative", "positive"}
# With this many rows or more, a product of up to 16 columns is quicker if it does not skip zeros.
_FEW_ROWS = 5


def schedule(graph: Graph) -> list[Kernel]:
    """The kernels that compute the graph, in the order in which a step runs them."""
    scheduled = _Scheduler(graph).run()
    for kernel in scheduled:
        if isinstance(kernel, FusedLoop):
            skip_blank_rows(kernel)
    return chained(scheduled)


class _Scheduler:
    """The state of one pass over a graph's nodes. `run` makes that pass."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._matrices = matrix_views(graph.matrices)
        self._uniform = uniform_nodes(graph)
        self._last_reads = last_reads(graph)
        self._kernels: list[Kernel] = []
        # For each node that a loop computes, that loop and the node's position in it.
        self._computed_by: dict[Node, tuple[FusedLoop, int]] = {}
        self._views: dict[Node, BufferView] = {}  # where each node that is in memory lies
        self._transposes: dict[Node, BufferView] = {}  # where each node's transpose lies
        self._row_copies: dict[Node, BufferView] = {}  # row-by-row copies of nodes stored in panels
        self._read_kernels: dict[Node, kernels.ReadKernel] = {}  # the kernel that reads each input
        self._deferred_products: list[nodes.ProductNode] = []
        self._open: FusedLoop | None = None
        self._positions: dict[Node, int] = {}  # the position of each node in the open loop
        # The buffers that the open loop reads at other cells than the one that it is computing,
        # as it does with the factors of a product. The loop must not write to these buffers.
        self._read_at_other_cells: set[Buffer] = set()

    def run(self) -> list[Kernel]:
        """Schedule every node, and return the kernels in the order in which they run.

        Costly single numbers, such as the square root of the learning rate, come first. Then come
        the nodes that are not uniform, and last the kernels that copy out the results. The
        remaining uniform nodes are computed in whichever loops use them.
        """
        for node in self._graph.nodes:
            is_number = node in self._uniform and node.shape == (1, 1)
            if is_number and isinstance(node, nodes.ElementwiseNode) and node.op not in _CHEAP:
                self._schedule(node)
        for node in self._graph.nodes:
            if node not in self._uniform:
                self._schedule(node)
        for index, result in enumerate(self._graph.results):
            self._kernels.append(kernels.WriteKernel(index, self._row_view(result)))
        self._close()
        return self._kernels

    def _schedule(self, node: Node) -> None:
        """Add whatever computes this node, unless that can wait until it is needed."""
        match node:
            case nodes.ElementwiseNode():
                self._apply(node, node.op)
            case nodes.InputNode() | nodes.TransposeNode() | nodes.ColumnsNode():
                pass  # deferred until a reader asks `_view` for it
            case nodes.StoredNode():
                self._views[node] = self._matrices[node.panels]
            case nodes.ProductNode():
                self._deferred_products.append(node)
            case nodes.AssignNode():
                self._assign(node)
            case nodes.RowReductionNode():
                source, out = self._row_view(node.operands[0]), self._new_view(node)
                self._kernels.append(kernels.RowReductionKernel(source, out, node.op))
            case nodes.ReshapeNode() | nodes.ImageSumsNode():
                self._regroup(node)
            case nodes.HStackNode():
                self._hstack(node)
            case nodes.NeighbourNode():
                self._neighbour(node)
            case nodes.CornerNode():
                self._corner(node)
            case nodes.FromCornersNode():
                self._from_corners(node)
            case nodes.ConvolutionNode():
                self._convolution(node)
            case _:
                raise NotImplementedError(f"the scheduler has no case for {node!r}")

    # One method for each kind of node.

    def _apply(self, node: Node, op: str) -> int:
        """Add an elementwise operation to a loop of the node's shape. Return its position there."""
        loop, values = self._loop_with_values(node.operands, node.shape, node.images)
        return self._define(node, loop, instructions.Apply(op, tuple(values)))

    def _product(self, node: Node) -> None:
        """Schedule a matrix product as a part of a fused loop of the product's shape.

        A loop can have only one product. If the open loop has one already, a new loop is opened.
        """
        left, right = node.operands
        right_is_bytes = isinstance(right, nodes.StoredNode) and right.panels.cells.itemsize == 1
        if right.shape[0] == 1 and not right_is_bytes:
            # A column times a row has no sums, so it is an elementwise multiplication.
            value = self._apply(node, "multiply")
            if isinstance(left, nodes.TransposeNode) and is_sparse(left):
                # This is x.T @ d for one sparse image x. Mark it for `skip_blank_rows`.
                nonzero = self._sparse_view(left.operands[0])
                loop, _ = self._computed_by[node]
                loop.outer_product = kernels.OuterProduct(value, nonzero)
            return
        right_view, transposed = self._view(right, in_panels=True), False
        left_view: BufferView | SparseView
        skipping_zeros_pays = right.shape[1] > LANES or left.shape[0] < _FEW_ROWS
        if is_sparse(left) and skipping_zeros_pays:
            left_view = self._sparse_view(left)
        else:
            transposed = isinstance(left, nodes.TransposeNode)
            left_view = self._row_view(left.operands[0] if transposed else left)
        if self._open and self._open.product:
            self._close()
        loop = self._loop_for(node.shape, node.images)
        loop.product = kernels.Factors(left_view, right_view, transposed, right_is_bytes)
        self._read_at_other_cells.update(view.buffer for view in loop.product.views)
        self._define(node, loop, instructions.LoadProduct())

    def _assign(self, node: nodes.AssignNode) -> None:
        """Schedule `w[:] = value`, where w is a matrix that lasts from step to step.

        The assignment overwrites w's memory, but other nodes may still need w's old values. So a
        deferred product that reads the old values is computed first, and later nodes get a copy of
        the old values.
        """
        old, target = node.replaces, self._matrices[node.panels]
        self._deferred_products = [
            product for product in self._deferred_products if product not in self._computed_by
        ]
        for product in self._deferred_products:
            if product not in self._computed_by and has_operand(product, old):
                self._product(product)
        if self._last_reads.get(old, -1) > node.number:
            self._views[old] = self._copy(old)
        loop, [value] = self._loop_with_values(node.operands, node.shape)
        if target.buffer in self._read_at_other_cells:
            # As in w[:] = w @ a, the loop still reads w's old values for other cells. So it writes
            # to a temporary buffer, and a second loop copies that buffer to w.
            aside = BufferView.new(*node.shape)
            loop.store(value, aside)
            self._close()
            loop = self._loop_for(node.shape)
            value = loop.add(loop.load_of(aside))
        loop.store(value, target)
        loop.assigns = True
        self._views[node] = target
        self._computed_by[node] = loop, value
        self._positions[node] = value

    def _regroup(self, node: Node) -> None:
        """Add the kernel for a reshape, or for the sum over each image's pixels.

        Of the source and the result, the matrix with fewer rows has one row for each image. If that
        is a single row, the kernel does not count as working image by image, and gets `images` = 0.
        """
        source, out = self._row_view(node.operands[0]), self._new_view(node)
        fewer_rows = min(source.shape[0], out.shape[0])
        images = fewer_rows if fewer_rows > 1 else 0
        sums = isinstance(node, nodes.ImageSumsNode)
        self._kernels.append(kernels.RegroupKernel(source, out, sums, images))

    def _hstack(self, node: Node) -> None:
        """Store the node's operands side by side in a new buffer.

        A loop writes whole vectors of 16 floats, so it may write past the right edge of its
        operand. The operands are therefore stored from left to right, and each overwrites the
        excess of the operand before it. The buffer has 16 spare columns for the excess of the last
        operand.
        """
        rows, columns = node.shape
        out, start = BufferView.new(rows, columns + LANES), 0
        for part in node.operands:
            self._store(part, out.columns(start, part.shape[1]))
            self._close()
            start += part.shape[1]
        self._views[node] = out.columns(0, columns)

    def _neighbour(self, node: nodes.NeighbourNode) -> None:
        """Add an instruction that loads rows[i, places[i, j] + side], for the two operands.

        The column is known only at run time, so `rows` must be complete in memory.
        """
        rows = self._row_view(node.operands[0])
        loop, [place] = self._loop_with_values(node.operands[1:], node.shape, node.images)
        self._read_at_other_cells.add(rows.buffer)
        view = loop.add_operand(rows.broadcast())
        last = rows.shape[1] - 2  # the last column that has a neighbour on its right
        self._define(node, loop, instructions.LoadNeighbour(view, place, last, node.side))

    def _corner(self, node: nodes.CornerNode) -> None:
        """Add an instruction that loads one pixel of each 2x2 square of the operand's images."""
        whole = self._view(node.operands[0])
        loop = self._loop_for(node.shape, node.images)
        self._read_at_other_cells.add(whole.buffer)
        self._define(node, loop, instructions.LoadCorner(loop.add_operand(whole), node.corner))

    def _from_corners(self, node: nodes.FromCornersNode) -> None:
        """Build images from four operands, each of which has one pixel of every 2x2 square."""
        (height, width), out = node.image_shape, self._new_view(node)
        if height % 2 or width % 2:  # an odd last row or column is in no square, and must be 0
            self._store(nodes.ConstantNode(node.shape, (), 0.0), out, node.images)
        loop, values = self._loop_with_values(node.operands, node.operands[0].shape, node.images)
        for position, value in enumerate(values):
            loop.store(value, out, nodes.Corner(height, width, position))
        self._close()

    def _convolution(self, node: nodes.ConvolutionNode) -> None:
        """Add the kernel for a convolution, or for one of its two gradients.

        Winograd's method needs the filters in a transformed form, so a kernel that transforms them
        comes first. That kernel is not needed if the plan uses direct sums, or for the gradient
        with respect to the filters, whose second operand is not the filters.
        """
        part, plan = node.part, node.plan
        first, second = map(self._row_view, node.operands)
        if part != "filter_gradient" and not plan.direct:
            depth, columns = first.shape[1], node.shape[1]
            # Each point of a tile gets a row, which holds a padded matrix of (depth, columns).
            transformed = BufferView.new(plan.span**2, depth * row_size(columns) // FLOAT_SIZE)
            self._kernels.append(kernels.FilterKernel(second, transformed, part, plan))
            second = transformed
        out = self._new_view(node)
        self._kernels.append(
            kernels.ConvolutionKernel(part, plan, first, second, out, node.batch_size)
        )

    # The open loop.

    def _loop_for(self, shape: Shape, images: int = 0) -> FusedLoop:
        """Return the open loop if it has this shape. Otherwise close it, and open a new one.

        If the rows are pixels, `images` is the number of images that they belong to, and otherwise
        it is 0. A loop over the pixels of a different number of images is closed too.
        """
        loop = self._open
        if loop is None or loop.shape != shape or (images and loop.images not in (0, images)):
            self._close()
            self._open = loop = FusedLoop(shape)
        loop.images = loop.images or images
        return loop

    def _close(self) -> None:
        """End the open loop, if there is one, and append it to the kernels."""
        if self._open:
            self._kernels.append(self._open)
        self._open, self._positions, self._read_at_other_cells = None, {}, set()

    def _define(self, node: Node, loop: FusedLoop, instruction: instructions.Instruction) -> int:
        """Append the instruction that computes this node, and return its position in the loop."""
        self._positions[node] = value = loop.add(instruction)
        self._computed_by[node] = loop, value
        return value

    def _loop_with_values(
        self, operands: tuple[Node, ...], shape: Shape, images: int = 0
    ) -> tuple[FusedLoop, list[int]]:
        """Return an open loop of this shape, and the position of each operand's value in it.

        Deferred operands are scheduled first, because scheduling them may close the open loop.
        """
        for node in operands:
            if isinstance(node, nodes.ProductNode) and node not in self._computed_by:
                self._product(node)
        for node in operands:
            if isinstance(node, VIEWS):
                self._view(node)
        loop = self._loop_for(shape, images)
        return loop, [self._position_of(loop, node) for node in operands]

    def _position_of(self, loop: FusedLoop, node: Node) -> int:
        """The position of this node's value in `loop`, which must be the open loop.

        If the loop does not have the value yet, instructions that load or compute it are added.
        """
        if node in self._positions:
            return self._positions[node]
        instruction: instructions.Instruction
        if isinstance(node, nodes.ConstantNode):
            loop.constants.append(node.value)
            instruction = instructions.LoadConstant(len(loop.constants) - 1)
        elif isinstance(node, nodes.ElementwiseNode) and node not in self._computed_by:
            # Only a uniform node can be unscheduled here. Each loop computes such a node anew.
            operands = tuple(self._position_of(loop, each) for each in node.operands)
            instruction = instructions.Apply(node.op, operands)
        else:
            view = self._view(node)
            instruction = loop.load_of(view)
            if isinstance(node, VIEWS):
                self._read_at_other_cells.add(view.buffer)
        self._positions[node] = value = loop.add(instruction)
        return value

    def _store(self, node: Node, out: BufferView, images: int = 0) -> None:
        """Have a loop write the node's value to `out`."""
        loop, [value] = self._loop_with_values((node,), node.shape, images)
        loop.store(value, out)

    # Putting nodes in memory. Any kernel that is added later may read the views that these return.

    def _view(self, node: Node, in_panels: bool = False) -> BufferView:
        """Make sure that the node's whole matrix is in memory, and return where it lies.

        If a loop computes the node but does not store it yet, a store is added to that loop.
        `in_panels` then says whether to store the matrix in panels or row by row.
        """
        match node:
            case nodes.InputNode():
                kernel = self._read_kernel(node)
                kernel.dense = kernel.dense or BufferView.new(*node.shape)
                return kernel.dense
            case nodes.StepNumberNode():
                return self._view(node.operands[0]).columns(node.index, 1)
            case nodes.ColumnsNode():
                return self._row_view(node.operands[0]).columns(node.start, node.shape[1])
            case nodes.TransposeNode():
                return self._transposed(node.operands[0])
            case nodes.ProductNode() if node not in self._computed_by:
                self._product(node)
        if node in self._computed_by:
            loop, value = self._computed_by[node]
            if node not in self._views:
                new = BufferView.new_in_panels if in_panels else BufferView.new
                self._views[node] = new(*node.shape)
                loop.store(value, self._views[node])
            if loop is self._open:
                self._close()
        elif node not in self._views:  # a uniform node, which has not been stored yet
            self._views[node] = self._copy(node)
        return self._views[node]

    def _row_view(self, node: Node) -> BufferView:
        """Return where the node's matrix lies in memory, with each row contiguous.

        If the matrix is stored in several panels, this makes a row-by-row copy of it.
        """
        view = self._view(node)
        if view.has_whole_rows:
            return view
        if node not in self._row_copies:
            self._row_copies[node] = self._copy(node)
        return self._row_copies[node]

    def _transposed(self, node: Node) -> BufferView:
        """A view of the node's transpose. A kernel that transposes it is added if necessary."""
        rows, columns = node.shape
        if rows == 1:  # no copy is needed: read the row as a column with a stride of one float
            return self._row_view(node)._replace(shape=(columns, 1), row_stride=FLOAT_SIZE)
        if node not in self._transposes:
            source, out = self._view(node), BufferView.new_in_panels(columns, rows)
            self._kernels.append(kernels.TransposeKernel(source, out))
            self._transposes[node] = out
        return self._transposes[node]

    def _sparse_view(self, node: Node) -> SparseView:
        """The node in sparse form, which lists the nonzero cells of each row.

        The node is a sparse input, or the transpose of one. For a transpose this adds a kernel, in
        which each thread makes its own transposed copy of those lists.
        """
        if isinstance(node, nodes.InputNode):
            kernel = self._read_kernel(node)
            kernel.sparse = kernel.sparse or SparseView.new(*node.shape)
            return kernel.sparse
        source, out = self._sparse_view(node.operands[0]), SparseView.new(*node.shape)
        out.entries.buffer.per_thread = out.counts.buffer.per_thread = True
        self._kernels.append(kernels.SparseTransposeKernel(source, out))
        return out

    def _read_kernel(self, node: nodes.InputNode) -> kernels.ReadKernel:
        """The kernel that reads this input. It is added when it is first needed."""
        if node not in self._read_kernels:
            self._read_kernels[node] = kernels.ReadKernel(node.index, node.shape)
            self._kernels.append(self._read_kernels[node])
        return self._read_kernels[node]

    def _new_view(self, node: Node) -> BufferView:
        """Give the node a new temporary buffer, which a kernel is about to fill."""
        self._views[node] = BufferView.new(*node.shape)
        return self._views[node]

    def _copy(self, node: Node) -> BufferView:
        """Store the node's value in a new temporary buffer, row by row."""
        out = BufferView.new(*node.shape)
        self._store(node, out)
        self._close()
        return out
