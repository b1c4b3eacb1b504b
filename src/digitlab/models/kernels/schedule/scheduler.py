"""Turning a graph into a list of kernels.

The scheduler goes through the nodes in the formula's order, and keeps one fused loop *open*. An
elementwise node of that loop's shape joins it. Any other shape closes it and opens the next. Other
kernels go before the open loop, which is closed first if they need one of its values.

Three things wait until a node asks for them:

- A loop stores a value only when another kernel turns out to need it.
- A product joins the loop of the first node that needs it.
- An input, a transpose or some columns are read in whichever way suits the reader.

Nodes never change, but memory does. `_assign` is the one place that has to mind the difference.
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

# A uniform value, which is the same in every cell, is worked out anew in each loop that needs it,
# if it takes only these operations. Any other is done once, as the step begins.
_CHEAP = {"add", "subtract", "multiply", "negative", "positive"}
_FEW_ROWS = 5  # from so many rows on, a narrow product is quicker if it does not skip zeros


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
        self._computed_by: dict[Node, tuple[FusedLoop, int]] = {}  # a loop and a position
        self._views: dict[Node, BufferView] = {}  # of the nodes that are in memory
        self._transposes: dict[Node, BufferView] = {}  # by the node that was transposed
        self._copies: dict[Node, BufferView] = {}  # row by row, of nodes that are stored in panels
        self._readers: dict[Node, kernels.ReadKernel] = {}
        self._waiting: list[nodes.ProductNode] = []  # products that no node has asked for yet
        self._open: FusedLoop | None = None
        self._values: dict[Node, int] = {}  # the positions of the nodes in the open loop
        self._read_across: set[Buffer] = set()  # the open loop reads other cells of these

    def run(self) -> list[Kernel]:
        for node in self._graph.nodes:
            is_number = node in self._uniform and node.shape == (1, 1)
            if is_number and isinstance(node, nodes.ElementwiseNode) and node.op not in _CHEAP:
                self._schedule(node)
        for node in self._graph.nodes:
            if node not in self._uniform:
                self._schedule(node)
        for index, result in enumerate(self._graph.results):
            self._kernels.append(kernels.WriteKernel(index, self._rows(result)))
        self._close()
        return self._kernels

    def _schedule(self, node: Node) -> None:
        """Add whatever computes this node, unless that can wait until it is needed."""
        match node:
            case nodes.ElementwiseNode():
                self._apply(node, node.op)
            case nodes.InputNode() | nodes.TransposeNode() | nodes.ColumnsNode():
                pass  # see `_view`
            case nodes.StoredNode():
                self._views[node] = self._matrices[node.panels]
            case nodes.ProductNode():
                self._waiting.append(node)
            case nodes.AssignNode():
                self._assign(node)
            case nodes.RowReductionNode():
                source, out = self._rows(node.operands[0]), self._new_view(node)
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
        loop, values = self._gather(node.operands, node.shape, node.images)
        return self._define(node, loop, instructions.Apply(op, tuple(values)))

    def _product(self, node: Node) -> None:
        """Make a matrix product the start of a fused loop, or a part of the open one."""
        left, right = node.operands
        of_bytes = isinstance(right, nodes.StoredNode) and right.panels.cells.itemsize == 1
        if right.shape[0] == 1 and not of_bytes:  # a column times a row is elementwise
            value = self._apply(node, "multiply")
            if isinstance(left, nodes.TransposeNode) and is_sparse(left):
                nonzero = self._sparse_view(left.operands[0])
                self._computed_by[node][0].outer_product = kernels.OuterProduct(value, nonzero)
            return
        right_view, transposed = self._view(right, in_panels=True), False
        left_view: BufferView | SparseView
        if is_sparse(left) and (right.shape[1] > LANES or left.shape[0] < _FEW_ROWS):
            left_view = self._sparse_view(left)
        else:
            transposed = isinstance(left, nodes.TransposeNode)
            left_view = self._rows(left.operands[0] if transposed else left)
        if self._open and self._open.product:
            self._close()
        loop = self._loop_for(node.shape, node.images)
        loop.product = kernels.Factors(left_view, right_view, transposed, of_bytes)
        self._read_across.update(view.buffer for view in loop.product.views)
        self._define(node, loop, instructions.LoadProduct())

    def _assign(self, node: nodes.AssignNode) -> None:
        """Store a new value in a lasting matrix.

        Whatever needs the matrix's old values is computed first, or gets a copy of them.
        """
        old, target = node.replaces, self._matrices[node.panels]
        self._waiting = [product for product in self._waiting if product not in self._computed_by]
        for product in self._waiting:
            if product not in self._computed_by and has_operand(product, old):
                self._product(product)
        if self._last_reads.get(old, -1) > node.number:
            self._views[old] = self._copy(old)
        loop, [value] = self._gather(node.operands, node.shape)
        if target.buffer in self._read_across:  # other cells still need what this one holds
            aside = BufferView.new(*node.shape)
            loop.store(value, aside)
            self._close()
            loop = self._loop_for(node.shape)
            value = loop.add(loop.load_of(aside))
        loop.store(value, target)
        loop.assigns = True
        self._views[node] = target
        self._computed_by[node] = loop, value
        self._values[node] = value

    def _regroup(self, node: Node) -> None:
        source, out = self._rows(node.operands[0]), self._new_view(node)
        fewer_rows = min(source.shape[0], out.shape[0])
        images = fewer_rows if fewer_rows > 1 else 0
        sums = isinstance(node, nodes.ImageSumsNode)
        self._kernels.append(kernels.RegroupKernel(source, out, sums, images))

    def _hstack(self, node: Node) -> None:
        """Store the parts side by side, from left to right.

        A part is stored in whole vectors and so spills into the next part, which then overwrites
        that.
        """
        rows, columns = node.shape
        out, start = BufferView.new(rows, columns + LANES), 0
        for part in node.operands:
            self._store(part, out.columns(start, part.shape[1]))
            self._close()
            start += part.shape[1]
        self._views[node] = out.columns(0, columns)

    def _neighbour(self, node: nodes.NeighbourNode) -> None:
        rows = self._rows(node.operands[0])
        loop, [place] = self._gather(node.operands[1:], node.shape, node.images)
        self._read_across.add(rows.buffer)
        view, last = loop.add_operand(rows.broadcast()), rows.shape[1] - 2
        self._define(node, loop, instructions.LoadNeighbour(view, place, last, node.side))

    def _corner(self, node: nodes.CornerNode) -> None:
        whole = self._view(node.operands[0])
        loop = self._loop_for(node.shape, node.images)
        self._read_across.add(whole.buffer)
        self._define(node, loop, instructions.LoadCorner(loop.add_operand(whole), node.corner))

    def _from_corners(self, node: nodes.FromCornersNode) -> None:
        (height, width), out = node.image_shape, self._new_view(node)
        if height % 2 or width % 2:  # a last row or column lies in no square
            self._store(nodes.ConstantNode(node.shape, (), 0.0), out, node.images)
        loop, values = self._gather(node.operands, node.operands[0].shape, node.images)
        for position, value in enumerate(values):
            loop.store(value, out, nodes.Corner(height, width, position))
        self._close()

    def _convolution(self, node: nodes.ConvolutionNode) -> None:
        part, plan = node.part, node.plan
        first, second = map(self._rows, node.operands)
        if part != "filter_gradient" and not plan.direct:
            depth, columns = first.shape[1], node.shape[1]
            points = BufferView.new(plan.span**2, depth * row_size(columns) // FLOAT_SIZE)
            self._kernels.append(kernels.FilterKernel(second, points, part, plan))
            second = points
        out = self._new_view(node)
        self._kernels.append(
            kernels.ConvolutionKernel(part, plan, first, second, out, node.batch_size)
        )

    # The open loop.

    def _loop_for(self, shape: Shape, images: int = 0) -> FusedLoop:
        """The open loop if it has this shape. Otherwise close it, and open a new one."""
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
        self._open, self._values, self._read_across = None, {}, set()

    def _define(self, node: Node, loop: FusedLoop, instruction: instructions.Instruction) -> int:
        """Append the instruction that computes this node, and return its position in the loop."""
        self._values[node] = value = loop.add(instruction)
        self._computed_by[node] = loop, value
        return value

    def _gather(
        self, operands: tuple[Node, ...], shape: Shape, images: int = 0
    ) -> tuple[FusedLoop, list[int]]:
        """Return an open loop of this shape, and the positions of the operands' values in it."""
        for node in operands:
            if isinstance(node, nodes.ProductNode) and node not in self._computed_by:
                self._product(node)
        for node in operands:
            if isinstance(node, VIEWS):
                self._view(node)  # now, because making it may close the open loop
        loop = self._loop_for(shape, images)
        return loop, [self._value(loop, node) for node in operands]

    def _value(self, loop: FusedLoop, node: Node) -> int:
        """The position of this node's value in the open loop. It is loaded if it is not there."""
        if node in self._values:
            return self._values[node]
        instruction: instructions.Instruction
        if isinstance(node, nodes.ConstantNode):
            loop.constants.append(node.value)
            instruction = instructions.LoadConstant(len(loop.constants) - 1)
        elif isinstance(node, nodes.ElementwiseNode) and node not in self._computed_by:
            # It is uniform, and is computed anew in each loop.
            operands = tuple(self._value(loop, each) for each in node.operands)
            instruction = instructions.Apply(node.op, operands)
        else:
            view = self._view(node)
            instruction = loop.load_of(view)
            if isinstance(node, VIEWS):
                self._read_across.add(view.buffer)
        self._values[node] = value = loop.add(instruction)
        return value

    def _store(self, node: Node, out: BufferView, images: int = 0) -> None:
        """Have a loop write the node's value to `out`."""
        loop, [value] = self._gather((node,), node.shape, images)
        loop.store(value, out)

    # Where nodes are in memory, for any kernel that is added from now on.

    def _view(self, node: Node, in_panels: bool = False) -> BufferView:
        """Make sure that the node is complete in memory, and return where it is.

        `in_panels` is how the reader would like it stored, if it has no place yet.
        """
        match node:
            case nodes.InputNode():
                reader = self._reader(node)
                reader.dense = reader.dense or BufferView.new(*node.shape)
                return reader.dense
            case nodes.StepNumberNode():
                return self._view(node.operands[0]).columns(node.index, 1)
            case nodes.ColumnsNode():
                return self._rows(node.operands[0]).columns(node.start, node.shape[1])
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
        elif node not in self._views:  # it is uniform
            self._views[node] = self._copy(node)
        return self._views[node]

    def _rows(self, node: Node) -> BufferView:
        """Like `_view`, but each row of the view lies in one piece. That may take a copy."""
        view = self._view(node)
        if view.has_whole_rows:
            return view
        if node not in self._copies:
            self._copies[node] = self._copy(node)
        return self._copies[node]

    def _transposed(self, node: Node) -> BufferView:
        """A view of the node's transpose, for which a kernel is added if one is needed."""
        rows, columns = node.shape
        if rows == 1:  # a row is also a column, whose cells are adjacent
            return self._rows(node)._replace(shape=(columns, 1), row_stride=FLOAT_SIZE)
        if node not in self._transposes:
            source, out = self._view(node), BufferView.new_in_panels(columns, rows)
            self._kernels.append(kernels.TransposeKernel(source, out))
            self._transposes[node] = out
        return self._transposes[node]

    def _sparse_view(self, node: Node) -> SparseView:
        """The lists of nonzero cells of a sparse input, or of its transpose."""
        if isinstance(node, nodes.InputNode):
            reader = self._reader(node)
            reader.sparse = reader.sparse or SparseView.new(*node.shape)
            return reader.sparse
        source, out = self._sparse_view(node.operands[0]), SparseView.new(*node.shape)
        out.entries.buffer.per_thread = out.counts.buffer.per_thread = True
        self._kernels.append(kernels.SparseTransposeKernel(source, out))
        return out

    def _reader(self, node: nodes.InputNode) -> kernels.ReadKernel:
        """The kernel that reads this input. It is added when it is first needed."""
        if node not in self._readers:
            self._readers[node] = kernels.ReadKernel(node.index, node.shape)
            self._kernels.append(self._readers[node])
        return self._readers[node]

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
