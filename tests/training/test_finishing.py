"""The train stage's temperature, threshold and training scores are those of the saved model."""

import numpy as np
import onnxruntime
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

from digitlab import DigitlabError, load_model
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, SubsetSettings, write_subset
from digitlab.readers import Hints
from digitlab.serving import exports
from digitlab.serving.predict import SavedModel
from digitlab.training import folds

MLP = {"kind": "mlp", "hidden": [20], "epochs": 4, "batch_size": 16, "label_smoothing": 0.3}
SETTINGS = {
    "ova": {"kind": "ova", "class_weight": {8: 3}},
    "mlp": MLP | {"class_weight": {8: 3}, "affine": 0.5},
    "committee": MLP | {"members": 2, "class_weight": "balanced"},
    "sklearn": {"kind": "sklearn", "estimator": "sklearn.neighbors.KNeighborsClassifier"},
}


@pytest.fixture(scope="module")
def subset(mnist, tmp_path_factory):
    """The positive class is the first, which in the library it never is."""
    folder = tmp_path_factory.mktemp("subset")
    write_subset(mnist, SubsetSettings(digits=[3, 8], positive=3, max_rows=1500), 0, folder)
    return Subset.open(folder)


def trained(subset, folder, settings, **how):
    rows = split(subset.data, SplitSettings(**{"method": "holdout", "holdout": 0.5} | how), 0)
    folds.train("model", settings, 0, subset, rows, folder)
    return Outcome.open(folder), rows


@pytest.mark.parametrize("name", SETTINGS)
def test_the_saved_model_gives_the_outcome(name, subset, tmp_path):
    outcome, rows = trained(subset, tmp_path, SETTINGS[name] | {"decision_threshold": 0.2})
    model, images, labels = load_model(tmp_path), subset.data.images, subset.data.labels
    probabilities = model.predict_proba(images[outcome.row])
    np.testing.assert_allclose(outcome.probabilities, probabilities, atol=1e-6)
    expected = np.where(probabilities[:, 0] > 0.2, 0, 1)
    assert (expected != probabilities.argmax(axis=1)).any()
    assert (outcome.predicted == expected).all()
    assert (model.predict(images[outcome.row]) == model.classes_[expected]).all()

    X, y = images[rows.fitted(0)], labels[rows.fitted(0)]
    scores = {"train_accuracy": model.score(X, y)}
    scores["train_log_loss"] = log_loss(y, model.predict_proba(X))
    assert outcome.training_scores == [pytest.approx(scores, abs=1e-6)]


@pytest.mark.parametrize("name", ["mlp", "committee"])
def test_the_library_finds_the_same_temperature(name, subset, tmp_path):
    _, rows = trained(subset, tmp_path, SETTINGS[name] | {"refit": True})
    saved = load_model(tmp_path)
    again = clone(saved).fit(subset.data.images, subset.data.labels, rows=rows.usable())
    assert again.temperature_ == saved.temperature_ < 1


def test_predict_and_onnx_use_the_threshold_of_the_positive_class(subset, tmp_path):
    outcome, _ = trained(subset, tmp_path, MLP | {"decision_threshold": 0.2})
    images, expected = subset.data.images[outcome.row], np.array([3, 8])[outcome.predicted]
    np.savez(tmp_path / "new.npz", X=images, y=expected)
    answers = SavedModel(tmp_path).predict([tmp_path / "new.npz"], Hints()).answers
    assert [answer.label for answer in answers] == expected.tolist()
    of_label = outcome.probabilities[np.arange(len(images)), outcome.predicted]
    assert [float(each.probability) for each in answers] == pytest.approx(of_label, abs=1e-4)
    assert of_label.min() < 0.5

    exports.onnx(tmp_path, tmp_path / "m.onnx")
    pixels = {"pixels": images.reshape(len(images), -1) / np.float32(255)}
    labels, _ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, pixels)
    assert (labels == expected).all()


def test_each_fit_but_the_refit_has_training_scores_in_order(subset, tmp_path):
    (tmp_path / "one").mkdir()
    one, _ = trained(subset, tmp_path / "one", MLP, method="kfold", folds=2)
    more, _ = trained(subset, tmp_path, MLP | {"seeds": 2, "refit": True}, method="kfold", folds=2)
    assert more.training_scores[:2] == one.training_scores
    assert len({each["train_log_loss"] for each in more.training_scores}) == 4


def test_a_model_without_probabilities_has_no_training_log_loss(subset, tmp_path):
    outcome, _ = trained(subset, tmp_path, {"kind": "sklearn", "estimator": "sklearn.svm.SVC"})
    (scores,) = outcome.training_scores
    assert scores["train_log_loss"] is None and scores["train_accuracy"] > 0.95


def test_class_weights_by_number_go_through_dvc(project):
    project.edit("params.yaml", "alpha: 1.0", "alpha: 1.0\n    class_weight: {8: 1000000}")
    before = project.json("metrics/tasks/pair.json")["models"]["pair_nb"]["scores"]
    project.run("dvc", "repro")
    after = project.json("metrics/tasks/pair.json")["models"]["pair_nb"]["scores"]
    assert after["recall"] > before["recall"] and after["precision"] < before["precision"]
    assert "1000000" in project.run("digitlab", "compare", "HEAD", "workspace")


@pytest.mark.parametrize("name", SETTINGS)
def test_a_threshold_on_three_classes_is_refused_before_any_fit(name, mnist, tmp_path, monkeypatch):
    write_subset(mnist, SubsetSettings(digits=[3, 5, 8], max_rows=60), 0, tmp_path)
    monkeypatch.delattr(folds, "run_locally")
    with pytest.raises(DigitlabError, match=r"decision_threshold: .* classes, and there are 3"):
        trained(Subset.open(tmp_path), tmp_path, SETTINGS[name] | {"decision_threshold": 0.2})
