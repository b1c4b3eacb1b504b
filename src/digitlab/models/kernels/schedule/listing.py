"""A traced function's operations and kernels as text, which is what DIGITLAB_DEBUG=1 prints.

A kernel is one pass over memory. docs/compiler.md shows an example of the text.
"""

from digitlab.models.kernels.memory import FLOAT_SIZE, Buffer, BufferView, SparseView
from digitlab.models.kernels.schedule import instructions, kernels
from digitlab.models.kernels.schedule.allocation import matrix_views
from digitlab.models.kernels.schedule.kernels import FusedLoop, Kernel
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.tracer import Graph


def listing(title: str, graph: Graph, scheduled: list[Kernel]) -> str:
    """The text that shows a graph's operations, and then the kernels that it was scheduled as."""
    lister = _Lister(graph)
    operations = [*map(repr, graph.nodes)]
    operations += [f"result {index} is %{node.number}" for index, node in enumerate(graph.results)]
    lines = [line for kernel in scheduled for line in lister.lines(kernel)]
    parts = ["operations", *_indented(operations), "kernels", *_indented(lines)]
    return "\n".join([title, *_indented(parts)])


class _Lister:
    """Writes kernels as lines of text.

    Temporary buffers are named b0, b1 and so on. A matrix that lasts from step to step is named
    after the first node that stands for it, such as %1.
    """

    def __init__(self, graph: Graph) -> None:
        self._temporaries: dict[Buffer, str] = {}
        views = matrix_views(graph.matrices)
        # The names of the lasting matrices, by address. In reverse order, the first node wins.
        self._lasting = {
            views[node.panels].buffer.address: f"%{node.number}"
            for node in reversed(graph.nodes)
            if isinstance(node, nodes.StoredNode)
        }
        # A matrix that is only written has no StoredNode in the graph, and so has no name yet.
        for node in graph.nodes:
            if isinstance(node, nodes.AssignNode):
                self._lasting.setdefault(
                    views[node.panels].buffer.address, f"%{node.replaces.number}"
                )

    def lines(self, kernel: Kernel) -> list[str]:
        """The lines that describe one kernel, such as ["row sum of b1 into b2"]."""
        match kernel:
            case FusedLoop():
                return self._loop(kernel)
            case kernels.Chain():
                inner = [line for member in kernel.members for line in self.lines(member)]
                return [
                    f"chain of {kernel.images} images, {kernel.group} at a time",
                    *_indented(inner),
                ]
            case kernels.ReadKernel():
                outs = [self._name(view) for view in (kernel.dense, kernel.sparse) if view]
                return [f"read input {kernel.index} into {' and '.join(outs)}"]
            case kernels.WriteKernel():
                return [f"write result {kernel.index} from {self._name(kernel.source)}"]
            case kernels.SparseTransposeKernel():
                return [f"transpose {self._name(kernel.source)} into {self._name(kernel.out)}"]
        *sources, out = map(self._name, kernel.views)
        return [f"{_verb(kernel)} {' and '.join(sources)} into {out}"]

    def _loop(self, loop: FusedLoop) -> list[str]:
        """A title for a fused loop, and a line for each instruction, such as "v1 = load b0"."""
        title = f"fused loop over {loop.shape}"
        if loop.only_rows:
            title += f", only in the rows listed in {self._name(loop.only_rows)}"
        body = []
        for position, instruction in enumerate(loop.instructions):
            text = self._instruction(loop, instruction)
            body.append(
                text if isinstance(instruction, instructions.StoreCell) else f"v{position} = {text}"
            )
        return [title, *_indented(body)]

    def _instruction(self, loop: FusedLoop, instruction: instructions.Instruction) -> str:
        """The text for one instruction of a loop. vN is the value of the loop's instruction N."""
        match instruction:
            case instructions.LoadProduct():
                assert loop.product
                left = self._name(loop.product.left)
                if loop.product.left_transposed:
                    left += ".T"
                return f"{left} @ {self._name(loop.product.right)}"
            case instructions.LoadConstant(index):
                return f"{loop.constants[index]:.9g}"
            case instructions.Apply(op, operands):
                return " ".join([op, *(f"v{each}" for each in operands)])
            case instructions.Load(view):
                return f"load {self._name(loop.operands[view])}"
            case instructions.LoadCorner(view, corner):
                return f"load corner {corner.position} of {self._name(loop.operands[view])}"
            case instructions.LoadNeighbour(view, place, _, side):
                return f"load column v{place} + {side} of {self._name(loop.operands[view])}"
            case instructions.StoreCell(view, value, corner):
                part = f"corner {corner.position} of " if corner else ""
                return f"store v{value} in {part}{self._name(loop.operands[view])}"

    def _name(self, view: BufferView | SparseView) -> str:
        """The name of a view's matrix, such as b0, or b0[:, 3:] for its columns from 3 on."""
        if isinstance(view, SparseView):
            return f"sparse {self._name(view.entries)}"
        if view.buffer.temporary:
            name = self._temporaries.setdefault(view.buffer, f"b{len(self._temporaries)}")
        else:
            name = self._lasting[view.buffer.address]
        return f"{name}[:, {view.offset // FLOAT_SIZE}:]" if view.offset else name


def _verb(kernel: Kernel) -> str:
    """The words that say what a kernel does to its sources, such as "row sum of"."""
    match kernel:
        case kernels.RowReductionKernel():
            return f"row {kernel.op} of"
        case kernels.RegroupKernel():
            return "image sums of" if kernel.sums else "reshape"
        case kernels.FilterKernel():
            return "transform the filters"
        case kernels.ConvolutionKernel():
            return f"convolution {kernel.part} of"
    return type(kernel).__name__.removesuffix("Kernel").lower()


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
