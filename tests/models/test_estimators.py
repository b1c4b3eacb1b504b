"""One contract for every estimator."""

import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import check_estimator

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
from digitlab.models.registry import new_model

ESTIMATORS = {
    "newton": OneVsAll(),
    "gd": OneVsAll(solver="gd", learning_rate=0.3, iterations=300),
    "naive_bayes": NaiveBayes(),
    "mlp": MLP(hidden=(70, 20), epochs=10, batch_size=32),
    "augmented": MLP(hidden=(130,), epochs=10, deskew=True, affine=0.5, elastic=0.5),
    "per_sample": MLP(hidden=(20,), optimizer="sgd", batch_size=1, learning_rate=0.03, epochs=4),
    "dropout": MLP(hidden=(70,), activation="leaky_relu", dropout=0.2, epochs=10, batch_size=32),
    "cnn": CNN(epochs=2, batch_size=50, deskew=True, affine=0.3, fade=0.8),
    "batch_norm": CNN(
        channels=(6,),
        hidden=(20,),
        batch_norm=True,
        activation="gelu",
        schedule="cosine",
        epochs=2,
        batch_size=50,
    ),
    "rnn": RNN(hidden=40, epochs=8, batch_size=32),
    "committee": Committee(MLP(hidden=(20,), epochs=10, batch_size=32), members=2),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*stopped short")


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return clone(ESTIMATORS[request.param])


@pytest.fixture(scope="module")
def digits(mnist):
    return (
        mnist.images[:1200],
        mnist.labels[:1200],
        mnist.images[1200:1600],
        mnist.labels[1200:1600],
    )


def test_learns_and_gives_consistent_probabilities(estimator, digits):
    X, y, unseen, truth = digits
    probabilities = estimator.fit(X, y).predict_proba(unseen)
    assert estimator.score(unseen, truth) > 0.7
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (estimator.classes_[probabilities.argmax(axis=1)] == estimator.predict(unseen)).all()
    assert (estimator.predict_proba(unseen[:1]) == probabilities[:1]).all()


def test_takes_two_classes_with_any_names(estimator, digits):
    X, y, unseen, truth = digits
    estimator.fit(X[y < 2], np.array(["zero", "one"])[y[y < 2]])
    assert estimator.classes_.tolist() == ["one", "zero"]
    assert estimator.score(unseen[truth < 2], np.array(["zero", "one"])[truth[truth < 2]]) > 0.9


def test_has_the_same_bits_on_any_number_of_threads(estimator, mnist, monkeypatch):
    results = set()
    for name in ("WORTH_WAKING", "WORTH_WAITING"):
        monkeypatch.setattr(f"digitlab.models.kernels.run.threads.{name}", 1e-9)
    for threads in "123":
        monkeypatch.setenv("DIGITLAB_WORKERS", threads)
        estimator.fit(mnist.images[:203], mnist.labels[:203])
        results.add(estimator.predict_proba(mnist.images[-50:]).tobytes())
    assert len(results) == 1


def test_plain_numpy_gives_the_compiled_model(estimator, digits, monkeypatch):
    X, y, unseen, _ = digits
    compiled = clone(estimator).fit(X[:100], y[:100]).predict_proba(unseen)
    monkeypatch.setattr("digitlab.models.kernels.vocabulary.COMPILED", False)
    monkeypatch.delattr("digitlab.models.kernels.run.batches.Program")
    plain = estimator.fit(X[:100], y[:100]).predict_proba(unseen)
    np.testing.assert_allclose(plain, compiled, atol=5e-3)


def test_rows_outside_the_fit_leave_no_trace(estimator, digits):
    X, y, unseen, _ = digits
    rows = np.arange(0, 600, 3)
    on_a_copy = clone(estimator).fit(X[rows], y[rows]).predict_proba(unseen)
    assert (estimator.fit(X, y, rows=rows).predict_proba(unseen) == on_a_copy).all()


def test_bytes_and_unit_floats_give_the_same_model(estimator, digits):
    X, y, unseen, _ = digits
    from_bytes = clone(estimator).fit(X[:300], y[:300]).predict_proba(unseen)
    from_floats = estimator.fit(X[:300].reshape(300, -1) / 255, y[:300]).predict_proba(unseen)
    assert (from_floats == from_bytes).all()
    with pytest.raises(DigitlabError, match="reach 255"):
        estimator.predict(unseen.astype(float))


def test_survives_saving(estimator, digits, tmp_path):
    X, y, unseen, _ = digits
    expected = estimator.fit(X[:300], y[:300]).predict_proba(unseen)
    later = {"binarize": 0.9, "activation": "tanh", "loss": "squared_error", "deskew": False}
    for key in estimator.get_params():  # these are for the next fit
        if (name := key.removeprefix("network__")) in later:
            estimator.set_params(**{key: later[name]})
    save_model(estimator, tmp_path)
    assert (load_model(tmp_path).predict_proba(unseen) == expected).all()
    assert (estimator.predict_proba(unseen) == expected).all()
    with pytest.raises(DigitlabError, match="text"):
        estimator.score(X, y.astype(str))


def test_a_saved_model_opens_uncompiled(estimator, digits, tmp_path, monkeypatch):
    """The brightest probes must allow for other rounding too."""
    save_model(estimator.fit(digits[0][:300], digits[1][:300]), tmp_path)
    expected = estimator.predict_proba(digits[2][:20])
    monkeypatch.setattr("digitlab.models.kernels.vocabulary.COMPILED", False)
    found = load_model(tmp_path).predict_proba(digits[2][:20])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_works_inside_scikit_learn(estimator, digits):
    X, y = digits[0].reshape(1200, -1) / 255, digits[1]
    assert cross_val_score(make_pipeline(MaxAbsScaler(), estimator), X, y, cv=2).min() > 0.5


def test_grid_search_tells_settings_apart(digits):
    search = GridSearchCV(
        Committee(MLP(epochs=5), 2), {"network__learning_rate": [1e-7, 0.01]}, cv=2
    )
    assert search.fit(*digits[:2]).best_params_ == {"network__learning_rate": 0.01}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    # The checks' few features make no image to convolve, and their few rows make one step an epoch.
    [
        OneVsAll(),
        NaiveBayes(binarize=0.0),
        MLP(),
        CNN(channels=(), epochs=20),
        RNN(),
        Committee(MLP(), 2),
    ],
    ids=type,
)
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    # It asks for seven digits, of any learner. test_weights.py asks for what float32 can give.
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert not failed


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("mpl", {}, "kind: .*Did you mean mlp"),
        ("mlp", {"epoch": 3}, "epoch: unknown key. Did you mean epochs"),
        ("mlp", {"hidden": [0]}, "hidden: .*greater than or equal to 1"),
        ("mlp", {"learning_rate": float("nan")}, "learning_rate: .*finite"),
        ("cnn", {"batch_norm": True, "batch_size": 1}, "batch_norm: .*Raise batch_size"),
        ("ova", {"members": 3}, "members: only an mlp"),
        ("sklearn", {"estimator": "sklearn.svm.SVM"}, "estimator: cannot import"),
        ("sklearn", {"estimator": "sklearn.svm.SVC", "arguments": {"gama": 1}}, "mean gamma"),
        ("sklearn", {"estimator": "sklearn.svm.SVC", "arguments": {"C": -1}}, "arguments: .*'C'"),
    ],
)
def test_bad_settings_name_their_key(kind, settings, message):
    with pytest.raises(DigitlabError, match=message):
        new_model(kind, settings)


def test_a_network_too_large_for_memory_is_refused(digits):
    with pytest.raises(DigitlabError, match="GB of memory"):
        MLP(hidden=(10**6, 10**6)).fit(*digits[:2])


def test_damaged_and_newer_models_are_refused_by_name(digits, tmp_path):
    save_model(NaiveBayes().fit(*digits[:2]), tmp_path)
    weights, description = tmp_path / "weights.npz", tmp_path / "model.json"
    good = json.loads(description.read_text())
    description.write_text(json.dumps(good | {"classes": good["classes"][::-1]}))
    with pytest.raises(DigitlabError, match=r"model\.json is damaged"):
        load_model(tmp_path)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(DigitlabError, match=r"weights\.npz is damaged"):
        load_model(tmp_path)
    description.write_text(json.dumps(good | {"format": 99}))
    with pytest.raises(DigitlabError, match=r"model\.json has format 99"):
        load_model(tmp_path)
