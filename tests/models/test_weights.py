"""class_weight, sample_weight and decision_threshold, against repeated rows and scikit-learn."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.utils.class_weight import compute_sample_weight

from digitlab import (
    CNN,
    MLP,
    RNN,
    Committee,
    DigitlabError,
    NaiveBayes,
    OneVsAll,
    load_model,
    save_model,
)
from digitlab.models.estimator import Learner
from digitlab.models.registry import new_model
from digitlab.serving import exports

# With all the rows in one batch, a network sees no difference between a weight and a repeat.
ONE_BATCH = {"batch_size": 1000, "epochs": 12, "label_smoothing": 0.1, "l2": 0.001}
ONE_BATCH |= {"optimizer": "momentum", "learning_rate": 0.1}
MODELS = {
    "newton": OneVsAll(tolerance=1e-9),
    "gd": OneVsAll(solver="gd", iterations=50),
    "naive_bayes": NaiveBayes(),
    "mlp": MLP(hidden=(20,), **ONE_BATCH),
    "cnn": CNN(channels=(3,), hidden=(), **ONE_BATCH),
    "rnn": RNN(hidden=8, **ONE_BATCH),
    "committee": Committee(MLP(hidden=(20,), **ONE_BATCH), 2),
}
pytestmark = pytest.mark.filterwarnings("ignore::digitlab.FitWarning")


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


@pytest.fixture(scope="module")
def digits(mnist):
    """Three classes, unrolled and small."""
    rows = np.flatnonzero(np.isin(mnist.labels[:500], [3, 5, 8]))
    return mnist.images[rows, ::2, ::2].reshape(len(rows), -1) / 255, mnist.labels[rows]


@pytest.fixture(scope="module")
def rare(mnist):
    """An 8 for every 50 other digits, and unseen rows."""
    is_eight = mnist.labels == 8
    rows = np.r_[np.flatnonzero(~is_eight)[:2000], np.flatnonzero(is_eight)[:40]]
    X, y = mnist.images[:, ::2, ::2].reshape(len(is_eight), -1), 1 * is_eight
    return X[rows] / 255, y[rows], X[-2000:] / 255, y[-2000:]


def with_params(model, **params):
    prefix = "network__" if isinstance(model, Committee) else ""
    return clone(model).set_params(**{prefix + key: value for key, value in params.items()})


def test_weights_equal_repeated_rows(model, digits):
    X, y = digits
    counts = np.random.default_rng(0).integers(4, size=len(y))
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    model.fit(X, y, sample_weight=counts)
    assert model.temperature_ == repeated.temperature_
    np.testing.assert_allclose(model.predict_proba(X), repeated.predict_proba(X), atol=2e-4)
    for name, values in getattr(model, "history_", {}).items():
        np.testing.assert_allclose(values[-1], repeated.history_[name][-1], rtol=1e-4)


@pytest.mark.parametrize("class_weight", ["balanced", {3: 4.0, 8: 0.5}])
def test_class_weights_are_scikit_learns_sample_weights(model, digits, class_weight):
    X, y = digits[0][:70], digits[1][:70]
    expected = clone(model).fit(X, y, sample_weight=compute_sample_weight(class_weight, y))
    found = with_params(model, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 10}])
def test_logistic_regression_is_scikit_learns(rare, class_weight):
    X, y, unseen, _ = rare
    weights = np.random.default_rng(0).uniform(0, 3, len(y))
    theirs = LogisticRegression(class_weight=class_weight, solver="newton-cholesky", tol=1e-10)
    ours = OneVsAll(class_weight=class_weight, tolerance=1e-9)
    found, expected = (m.fit(X, y, weights).predict_proba(unseen) for m in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_one_vs_all_weighs_a_row_alike_for_every_class(digits):
    X, y = digits
    weights = compute_sample_weight({5: 7}, y)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    expected = [clone(theirs).fit(X, y == label, weights).coef_[0] for label in (3, 5, 8)]
    found = OneVsAll(class_weight={"5": 7}, tolerance=1e-9).fit(X, y).coef_
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_naive_bayes_is_scikit_learns(digits):
    X, y = digits
    weights = np.random.default_rng(0).uniform(0, 3, len(y))
    ours, theirs = (m.fit(X, y, weights) for m in (NaiveBayes(), BernoulliNB(binarize=0.5)))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True}, {"affine": 0.3}], ids=str)
def test_balancing_finds_more_of_a_rare_class(rare, settings):
    X, y, unseen, truth = rare
    plain, balanced = (
        recall_score(truth, MLP(epochs=5, class_weight=each, **settings).fit(X, y).predict(unseen))
        for each in (None, "balanced")
    )
    assert balanced > plain + 0.3


def test_weights_go_with_the_rows_of_x(digits):
    X, y = digits
    weights, rows = np.arange(len(y)) % 3, np.arange(len(y))[::-2]
    expected = MLP().fit(X[rows], y[rows], weights[rows]).predict_proba(X)
    assert (MLP().fit(X, y, weights, rows=rows).predict_proba(X) == expected).all()


@pytest.mark.parametrize(
    "model",
    [
        OneVsAll(),
        NaiveBayes(),
        MLP(label_smoothing=0.1),
        Committee(MLP(label_smoothing=0.1), 2),
        new_model("sklearn", {"estimator": "sklearn.neighbors.KNeighborsClassifier"}),
    ],
    ids=type,
)
def test_the_threshold_is_scikit_learns_and_is_saved(model, rare, tmp_path):
    X, y, unseen, _ = rare
    names = np.array(["other", "rare"])[y]
    theirs = FixedThresholdClassifier(model, threshold=0.1).fit(X, names)
    ours = with_params(model, decision_threshold=0.1).fit(X, names)
    save_model(ours, tmp_path)
    assert (theirs.predict(unseen) != theirs.estimator_.predict(unseen)).any()
    for each in (ours, load_model(tmp_path)):
        assert (each.predict(unseen) == theirs.predict(unseen)).all()
        assert (each.classify(unseen)[0] == theirs.predict(unseen)).all()
        assert (each.predict_proba(unseen) == theirs.predict_proba(unseen)).all()


def test_weights_and_the_threshold_are_saved_and_exported(rare, tmp_path):
    X, y, unseen, _ = rare
    model = MLP(label_smoothing=0.1, class_weight={np.int64(1): 5}, decision_threshold=0.9)
    save_model(model.fit(X, y), tmp_path)
    assert load_model(tmp_path).class_weight == {1: 5}
    exports.onnx(tmp_path, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    labels, probabilities = session.run(None, {"pixels": unseen.astype(np.float32)})
    assert (labels == model.predict(unseen)).all()
    assert 0 < labels.sum() < probabilities.argmax(axis=1).sum()


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"class_weight": "balance"}, None, "class_weight: .*'balanced'"),
        ({"class_weight": {3: -1}}, None, "class_weight: .*greater than 0"),
        ({"class_weight": {9: 2}}, None, "class_weight: .*no class 9. Choose from 3, 5, 8"),
        ({"decision_threshold": 1}, None, "decision_threshold: .*less than 1"),
        ({"decision_threshold": 0.3}, None, "decision_threshold: it is for two classes"),
        ({}, [1, 2], "sample_weight: there are"),
        ({}, -1, "sample_weight: .*not negative"),
        ({}, np.nan, "sample_weight: .*finite"),
        ({}, 0, "sample_weight: every weight is zero"),
        ({}, "heavy", "sample_weight: it must hold numbers"),
    ],
)
def test_bad_weights_and_thresholds_name_their_key(digits, settings, weights, message):
    with pytest.raises(DigitlabError, match=message):
        OneVsAll(**settings).fit(*digits, sample_weight=weights)


def test_a_threshold_needs_probabilities():
    with pytest.raises(DigitlabError, match=r"decision_threshold: .* gives no probabilities"):
        new_model("sklearn", {"estimator": "sklearn.svm.LinearSVC", "decision_threshold": 0.2})


def test_a_learner_that_would_ignore_weights_refuses_them(digits):
    @dataclass(kw_only=True, eq=False)
    class Careless(Learner):
        pass

    with pytest.raises(DigitlabError, match="Careless takes no class_weight"):
        Careless(class_weight="balanced").fit(*digits)
