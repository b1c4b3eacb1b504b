"""What compiles in a prediction gives the same in ONNX."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from digitlab.models.kernels.trace.elementwise import PRIMITIVE_UFUNCS
from digitlab.models.kernels.trace.tracer import BatchSpec, Signature, trace
from digitlab.models.kernels.vocabulary import erf, matrix, row_by_row
from digitlab.serving import onnx_graph

X = np.float32(np.random.default_rng(0).integers(1, 9, (7, 4)) / 3)


def in_onnx(formula):
    graph, signature = onnx_graph._OnnxBuilder(), Signature(2, (BatchSpec(4),), row_by_row=True)
    [result] = graph.translate_all(trace(formula, signature))
    pixels, out = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("pixels", result)
    )
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "test", [pixels], [out]),
        opset_imports=[helper.make_opsetid("", onnx_graph._OPSET)],
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"pixels": X})[0]


def assert_all_agree(formula):
    expected = formula(X)
    np.testing.assert_allclose(row_by_row(formula, 7)(X), expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(in_onnx(formula), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("ufunc", PRIMITIVE_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_each_primitive(ufunc):
    assert_all_agree(lambda x: ufunc(*np.hsplit(x, 2)[: ufunc.nin]) + x[:, :1])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: erf(x - 1) + np.where(~(x > 1), x, x.astype(int)),
        lambda x: (x - x.min(axis=1)[:, None]) / np.linalg.norm(x, axis=1, keepdims=True),
        lambda x: np.hstack([np.ones_like(x[:, :2]), x, x.std(axis=1, keepdims=True)]),
        lambda x: (x.T / x.T.sum(axis=0)).T + matrix(X).mean(axis=0),
    ],
)
def test_other_operations(formula):
    assert_all_agree(formula)
