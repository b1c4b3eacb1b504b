"""`digitlab export onnx`: a saved model as an ONNX graph.

The model's own formulas are traced as the compiler traces them, and each node is translated. So an
edit to a formula reaches the export too.
"""

import json
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, needs_extra
from digitlab.core.files import Array
from digitlab.data.style import Style
from digitlab.models.answers import DEFAULT_THRESHOLD, DecisionRule, class_scores
from digitlab.models.estimator import Learner
from digitlab.models.functions import log_softmax
from digitlab.models.kernels import vocabulary
from digitlab.models.kernels.trace import nodes
from digitlab.models.kernels.trace.nodes import Node
from digitlab.models.kernels.trace.tracer import BatchSpec, Graph, Signature, trace
from digitlab.models.kernels.winograd import ConvolutionPlan
from digitlab.models.neural.rnn import RNN
from digitlab.models.storage import (
    agree,
    describe_model,
    load_model,
    logits_on,
    members_of,
    probes_for,
)

try:
    from onnx import TensorProto, checker, helper, numpy_helper
    from onnx.reference import ReferenceEvaluator
except ImportError as error:
    raise DigitlabError(f"ONNX {needs_extra('onnx')}") from error

_OPSET = 17
_TRACED_ROWS = 2  # the graph takes any number
# ONNX's names for the compiler's primitives. The others are in `_OnnxBuilder.elementwise`.
_NAMES = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "positive": "Identity",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "floor": "Floor",
    "sqrt": "Sqrt",
    "power": "Pow",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "erf": "Erf",
}
_COMPARISONS = {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
}


class _OnnxBuilder:
    """Collects an ONNX graph's nodes. Every ONNX operator is a method.

    For example, `graph.Add(a, b)` adds a node and returns its output's name. An input that is a
    string names another node's output, and any other input becomes a constant.
    """

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, name: str = "", **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            output = name or f"{operator}{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add

    def constant(self, value: Any) -> str:
        """Add a constant, with any floats as float32, and return its name."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return str(self.Constant(value=numpy_helper.from_array(array)))

    def translate_all(self, traced: Graph) -> list[str]:
        """Add a traced formula, whose input is called pixels. Return its results' names."""
        names: dict[Node, str] = {}
        for node in traced.nodes:
            names[node] = self.translate(node, [names[each] for each in node.operands])
        return [names[result] for result in traced.results]

    def translate(self, node: Node, given: list[str]) -> Any:
        """Add what computes one node of a traced formula. `given` names its operands."""
        columns = node.shape[1]
        if not isinstance(node, nodes.ElementwiseNode):
            given = self.expand_constants(node, given)
        match node:
            case nodes.InputNode():
                return "pixels"
            case nodes.ConstantNode():
                return self.constant(node.value)
            case nodes.StoredNode():
                return self.constant(node.panels.read())
            case nodes.ElementwiseNode():
                return self.elementwise(node.op, given)
            case nodes.ProductNode():
                return self.MatMul(*given)
            case nodes.TransposeNode():
                return self.Transpose(*given)
            case nodes.RowReductionNode(op="sum"):
                return self.ReduceSum(*given, [1])
            case nodes.RowReductionNode():
                return getattr(self, f"Reduce{node.op.title()}")(*given, axes=[1])
            case nodes.ColumnsNode():
                return self.Slice(*given, [node.start], [node.start + columns], [1])
            case nodes.HStackNode():
                return self.Concat(*given, axis=1)
            case nodes.ReshapeNode():
                return self.Reshape(*given, [-1, columns])
            case nodes.ConvolutionNode(part="forward"):
                return self.convolve(given[0], given[1], node.plan)
            case nodes.CornerNode(corner=(height, width, position)):
                images = self.Reshape(*given, [-1, height, width, columns])
                ends = [height // 2 * 2, width // 2 * 2]
                picked = self.Slice(images, divmod(position, 2), ends, [1, 2], [2, 2])
                return self.Reshape(picked, [-1, columns])
            case nodes.NeighbourNode():
                source = given[0]
                first = self.Clip(given[1], 0.0, node.operands[0].shape[1] - 2.0)
                places = self.Add(self.Cast(first, to=TensorProto.INT64), node.side)
                return self.GatherElements(source, self.with_rows_of(source, places), axis=1)
        raise DigitlabError(f"ONNX is not written for a formula with {node.label}.")

    def elementwise(self, op: str, given: list[str]) -> Any:
        """Add an elementwise operation. Booleans are floats of 0 and 1, as in the compiler."""
        if op in _NAMES:
            return getattr(self, _NAMES[op])(*given)
        if op in _COMPARISONS:
            return self.Cast(getattr(self, _COMPARISONS[op])(*given), to=TensorProto.FLOAT)
        match op:
            case "not_equal":
                return self.Sub(1.0, self.elementwise("equal", given))
            case "where":
                return self.Where(self.Cast(given[0], to=TensorProto.BOOL), *given[1:])
            case "log1p":
                return self.Log(self.Add(*given, 1.0))
            case "expm1":
                return self.Sub(self.Exp(*given), 1.0)
        raise DigitlabError(f"ONNX's name for {op} is missing from the table in {__file__}.")

    def expand_constants(self, node: Node, given: list[str]) -> list[str]:
        """The names of a node's operands, with each constant expanded to its full shape.

        A traced constant is a single number, which only elementwise operations broadcast.
        """
        operands = list(zip(node.operands, given, strict=True))
        others = [name for each, name in operands if not isinstance(each, nodes.ConstantNode)]

        def spread(constant: Node, name: str) -> Any:
            if isinstance(node, nodes.HStackNode) and others:  # it may need a row for each image
                return self.with_rows_of(others[0], self.Expand(name, [1, constant.shape[1]]))
            return self.Expand(name, constant.shape)

        return [name if name in others else spread(each, name) for each, name in operands]

    def with_rows_of(self, other: str, x: str) -> Any:
        """Add x broadcast to as many rows as `other` has."""
        return self.Expand(x, self.Concat(self.Shape(other, end=1), [1], axis=0))

    def convolve(self, x: str, W: str, plan: ConvolutionPlan) -> Any:
        """Add a convolution. It is transposed in and out, as ONNX has channels before pixels."""
        images = self.Transpose(
            self.Reshape(x, [-1, *plan.shape, plan.channels]), perm=[0, 3, 1, 2]
        )
        filters = self.Reshape(W, [plan.kernel, plan.kernel, plan.channels, plan.filters])
        after = plan.places[0] + plan.kernel - 1 - plan.shape[0] - plan.margin
        pads = [plan.margin, plan.margin, after, after]
        z = self.Conv(images, self.Transpose(filters, perm=[3, 2, 0, 1]), pads=pads)
        return self.Reshape(self.Transpose(z, perm=[0, 2, 3, 1]), [-1, plan.filters])


def write_onnx(folder: Path, out: Path) -> None:
    """Write the model in `folder` to `out`, after checking that the graph gives its answers."""
    model, graph = load_model(folder), _OnnxBuilder()
    members, classes = members_of(model), model.classes_
    if isinstance(members[0], RNN) or not members[0].has_formula():
        raise DigitlabError(
            f"{folder}: ONNX is written for ova, mlp, cnn, naive_bayes and the like."
        )
    if not vocabulary.COMPILED:
        raise DigitlabError("ONNX is made from the compiled formulas. Unset NUMBA_DISABLE_JIT.")
    signature = Signature(_TRACED_ROWS, (BatchSpec(model.n_features_in_),), row_by_row=True)
    traced = trace(lambda x: _outputs(members, model.temperature_, x), signature)
    probabilities, *logits = graph.translate_all(traced)
    graph.Identity(probabilities, name="probabilities")
    labels = classes if classes.dtype.kind == "i" else classes.astype(str).astype(object)
    graph.Gather(labels, _chosen_class(graph, model.rule_), name="label")

    tensor = helper.make_tensor_value_info
    inputs = [tensor("pixels", TensorProto.FLOAT, ["n", model.n_features_in_])]
    outputs = [
        tensor("label", helper.np_dtype_to_tensor_dtype(labels.dtype), ["n"]),
        tensor("probabilities", TensorProto.FLOAT, ["n", len(classes)]),
    ]
    result = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "digitlab", inputs, outputs),
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    helper.set_model_props(result, _input_description(folder, members[0]))
    checker.check_model(result)
    _check(result, logits, members, folder)
    out.write_bytes(result.SerializeToString())


def _input_description(folder: Path, model: Learner) -> dict[str, str]:
    """The file's metadata, which tells a program without digitlab how to prepare its images."""
    height, width = model.image_shape_
    text = (
        f"pixels: float32 (n, {height * width}): grey images of {height}x{width}, row by row, 0..1."
    )
    metadata = {"image_shape": json.dumps([height, width])}
    if stored := describe_model(folder)["about"].get("style"):
        style = Style(**stored)
        (row, column), (thin, thick) = style.centre, style.stroke
        text += (
            f" Paper is {style.paper:g} and full ink {style.ink:g}. One symbol, whose longer side "
            f"is {style.box:g} pixels, has its centre of mass at row {row:g} and column "
            f"{column:g}, counted from 0. Its strokes are {thin:g} to {thick:g} pixels wide."
        )
        names = "paper", "ink", "box", "centre", "stroke"
        metadata |= {name: json.dumps(getattr(style, name)) for name in names}
    return {"input": text, "classes": json.dumps(model.classes_.tolist())} | metadata


def _outputs(members: list[Learner], temperature: float, x: Array) -> tuple[Array, ...]:
    """The formula to export: the calibrated probabilities of images x, and each member's logits."""
    first = members[0]
    x = x if first.binarize is None else x > first.binarize
    x = prepare(x) if (prepare := first._preparation(first.image_shape_)) else x
    logits = [member._formula(member.weights_, first.image_shape_)(x) for member in members]
    each = [log_softmax(class_scores(z, first.outputs_compete())) for z in logits]
    log_of_sum = reduce(np.logaddexp, each)  # the softmax makes that sum a mean
    return np.exp(log_softmax(log_of_sum / temperature)), *logits


def _chosen_class(graph: _OnnxBuilder, rule: DecisionRule) -> Any:
    """Add the nodes that choose each image's class, and return the name of their indices."""
    if rule.threshold == DEFAULT_THRESHOLD:
        return graph.ArgMax("probabilities", axis=1, keepdims=0)
    above = graph.Greater(graph.Gather("probabilities", rule.positive, axis=1), rule.threshold)
    return graph.Where(above, rule.positive, 1 - rule.positive)


def _check(graph: Any, logits: list[str], members: list[Learner], folder: Path) -> None:
    """Raise an error unless ONNX's reference evaluator gives the members' logits on test images."""
    probes = probes_for(members[0])
    with np.errstate(over="ignore"):
        found = ReferenceEvaluator(graph).run(logits, {"pixels": probes / np.float32(255)})
    if not all(map(agree, found, (logits_on(probes, member) for member in members))):
        raise DigitlabError(f"{folder}: as ONNX it would answer otherwise, so nothing is written.")
