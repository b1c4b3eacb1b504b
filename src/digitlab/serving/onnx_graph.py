"""A saved feed-forward model as an ONNX graph, its binarizing and deskewing included."""

from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.models.estimator import Learner
from digitlab.models.rnn import RNN
from digitlab.models.storage import load_model, members_of
from digitlab.models.warps import LEAST_INK, LEAST_VARIANCE, fields_of

try:
    from onnx import TensorProto, checker, helper, numpy_helper
except ImportError as error:
    raise DigitlabError(
        "this needs the onnx extra. In digitlab's folder: pip install '.[onnx]'"
    ) from error

_OPSET = 17


class _Graph:
    """`graph.Add(a, b)` adds a node and returns its output's name. Other inputs are constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, name: str = "", **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
            output = name or f"{operator}{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return str(self.Constant(value=numpy_helper.from_array(array)))


def write_onnx(folder: Path, out: Path) -> None:
    model, graph = load_model(folder), _Graph()
    members, classes = members_of(model), model.classes_
    if isinstance(members[0], RNN):
        raise DigitlabError(f"{folder} is an rnn. ONNX is written for ova, mlp and naive_bayes.")
    pixels = _prepared(graph, members[0], "pixels")
    graph.Mean(*(_probabilities(graph, each, pixels) for each in members), name="probabilities")
    labels = classes if classes.dtype.kind == "i" else classes.astype(str).astype(object)
    graph.Gather(labels, graph.ArgMax("probabilities", axis=1, keepdims=0), name="label")

    tensor, label_type = (
        helper.make_tensor_value_info,
        helper.np_dtype_to_tensor_dtype(labels.dtype),
    )
    inputs = [tensor("pixels", TensorProto.FLOAT, ["n", model.n_features_in_])]
    outputs = [
        tensor("label", label_type, ["n"]),
        tensor("probabilities", TensorProto.FLOAT, ["n", len(classes)]),
    ]
    result = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "digitlab", inputs, outputs),
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    checker.check_model(result)
    out.write_bytes(result.SerializeToString())


def _prepared(graph: _Graph, model: Learner, pixels: str) -> str:
    if model.binarize is not None:
        pixels = graph.Cast(graph.Greater(pixels, float(model.binarize)), to=TensorProto.FLOAT)
    return (
        _deskewed(graph, pixels, *model.image_shape_) if getattr(model, "deskew", False) else pixels
    )


def _deskewed(graph: _Graph, pixels: str, height: int, width: int) -> str:
    """As in `digitlab.models.warps`."""
    one, x, y = fields_of(height, width)[:3, : height * width, None]
    ink = graph.Relu(pixels)
    mass = graph.Add(graph.MatMul(ink, one), LEAST_INK)
    mean_x, mean_y, mean_xy, mean_yy = (
        graph.Div(graph.MatMul(ink, f), mass) for f in (x, y, x * y, y * y)
    )
    covariance = graph.Sub(mean_xy, graph.Mul(mean_x, mean_y))
    variance = graph.Sub(mean_yy, graph.Mul(mean_y, mean_y))
    slant = graph.Clip(graph.Div(covariance, graph.Add(variance, LEAST_VARIANCE)), -1.0, 1.0)
    across = graph.Add(graph.Add(graph.Mul(slant, y.T), x.T), mean_x)
    places = [graph.Unsqueeze(each, [2]) for each in (across, graph.Add(y.T, mean_y))]
    grid = graph.Div(graph.Concat(*places, axis=2), [width / 2, height / 2])
    images = graph.Reshape(pixels, [-1, 1, height, width])
    return str(graph.Flatten(graph.GridSample(images, graph.Reshape(grid, [-1, height, width, 2]))))


def _probabilities(graph: _Graph, model: Any, values: str) -> str:
    *hidden, last = model.weights_
    for layer in hidden:
        activation = getattr(graph, model.activation.capitalize())
        values = activation(graph.Gemm(values, layer[1:], layer[0]))
    scores = graph.Gemm(values, last[1:], last[0])
    if last.shape[1] == 1:
        scores = graph.Mul(scores, [0.0, 1.0])
    elif not model.outputs_compete():
        scores = graph.Neg(graph.Softplus(graph.Neg(scores)))  # log sigmoid
    return str(graph.Softmax(scores))
