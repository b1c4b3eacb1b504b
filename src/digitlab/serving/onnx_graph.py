"""A saved feed-forward model as an ONNX graph, translated from the model's own formulas."""

from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.answers import scores_of
from digitlab.models.estimator import Learner
from digitlab.models.functions import log_softmax
from digitlab.models.kernels import vocabulary
from digitlab.models.kernels.tracing import Symbol, trace
from digitlab.models.kernels.winograd import Plan
from digitlab.models.neural.rnn import RNN
from digitlab.models.storage import agree, load_model, logits_on, members_of, probes_for

try:
    from onnx import TensorProto, checker, helper, numpy_helper
    from onnx.reference import ReferenceEvaluator
except ImportError as error:
    raise DigitlabError(
        "this needs the onnx extra. In digitlab's folder: pip install '.[onnx]'"
    ) from error

_OPSET = 17
_NAMES = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "T": "Transpose",
}
_NAMES |= {"absolute": "Abs", "maximum": "Max", "minimum": "Min", "product": "MatMul"}
_NAMES |= {"positive": "Identity"}


class _Graph:
    """`graph.Add(a, b)` adds a node and returns its output's name. Other inputs are constants."""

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
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return str(self.Constant(value=numpy_helper.from_array(array)))

    def translate(self, x: Symbol, given: list[str]) -> Any:
        match x.op:
            case "input":
                return "pixels"
            case "matrix" | "constant":
                return self.constant(np.array(x) if x.op == "matrix" else x.detail)
            case "greater" | "equal":
                return self.Cast(getattr(self, x.op.title())(*given), to=TensorProto.FLOAT)
            case "where":
                return self.Where(self.Cast(given[0], to=TensorProto.BOOL), *given[1:])
            case "log1p":
                return self.Log(self.Add(*given, 1.0))
            case "sum":
                return self.ReduceSum(*given, [1])
            case "max":
                return self.ReduceMax(*given, axes=[1])
            case "columns":
                return self.Slice(*given, [x.detail], [x.detail + x.shape[1]], [1])
            case "hstack":
                return self.Concat(*given, axis=1)
            case "join" | "cut":
                return self.Reshape(*given, [-1, x.shape[1]])
            case "convolve":
                return self.convolve(given[0], given[1], x.detail)
            case "corner":
                height, width, corner = x.detail
                images = self.Reshape(*given, [-1, height, width, x.shape[1]])
                ends = [height // 2 * 2, width // 2 * 2]
                picked = self.Slice(images, divmod(corner, 2), ends, [1, 2], [2, 2])
                return self.Reshape(picked, [-1, x.shape[1]])
            case "neighbour":
                first = self.Clip(given[1], 0.0, x.inputs[0].shape[1] - 2.0)
                places = self.Add(self.Cast(first, to=TensorProto.INT64), x.detail)
                return self.GatherElements(given[0], places, axis=1)
        return getattr(self, _NAMES.get(x.op, x.op.title()))(*given)

    def convolve(self, x: str, W: str, plan: Plan) -> Any:
        """ONNX has the channels before the pixels."""
        images = self.Transpose(
            self.Reshape(x, [-1, *plan.shape, plan.channels]), perm=[0, 3, 1, 2]
        )
        filters = self.Reshape(W, [plan.kernel, plan.kernel, plan.channels, plan.filters])
        after = plan.places[0] + plan.kernel - 1 - plan.shape[0] - plan.margin
        pads = [plan.margin, plan.margin, after, after]
        z = self.Conv(images, self.Transpose(filters, perm=[3, 2, 0, 1]), pads=pads)
        return self.Reshape(self.Transpose(z, perm=[0, 2, 3, 1]), [-1, plan.filters])


def write_onnx(folder: Path, out: Path) -> None:
    model, graph = load_model(folder), _Graph()
    members, classes = members_of(model), model.classes_
    if isinstance(members[0], RNN) or not members[0].has_formula():
        raise DigitlabError(
            f"{folder}: ONNX is written for ova, mlp, cnn, naive_bayes and the like."
        )
    if not vocabulary.COMPILED:
        raise DigitlabError("ONNX is made from the compiled formulas. Unset NUMBA_DISABLE_JIT.")
    names: dict[Symbol, str] = {}
    pixels = Symbol("input", (), (2, model.n_features_in_))
    operations, (probabilities, *logits) = trace(lambda x: _outputs(members, x), [pixels])
    for x in operations:
        names[x] = graph.translate(x, [names[each] for each in x.inputs])
    graph.Identity(names[probabilities], name="probabilities")
    labels = classes if classes.dtype.kind == "i" else classes.astype(str).astype(object)
    graph.Gather(labels, graph.ArgMax("probabilities", axis=1, keepdims=0), name="label")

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
    checker.check_model(result)
    _check(result, [names[each] for each in logits], members, folder)
    out.write_bytes(result.SerializeToString())


def _outputs(members: list[Learner], x: Array) -> tuple[Array, ...]:
    """The members' mean probabilities, then the logits of each."""
    first = members[0]
    x = x if first.binarize is None else x > first.binarize
    x = prepare(x) if (prepare := first._preparation(first.image_shape_)) else x
    logits = [member._formula(member.weights_, first.image_shape_)(x) for member in members]
    each = [np.exp(log_softmax(scores_of(z, first.outputs_compete()))) for z in logits]
    return sum(each[1:], each[0]) / len(each), *logits


def _check(graph: Any, logits: list[str], members: list[Learner], folder: Path) -> None:
    probes = probes_for(members[0])
    with np.errstate(over="ignore"):
        found = ReferenceEvaluator(graph).run(logits, {"pixels": probes / np.float32(255)})
    if not all(map(agree, found, (logits_on(probes, member) for member in members))):
        raise DigitlabError(f"{folder}: as ONNX it would answer otherwise, so nothing is written.")
