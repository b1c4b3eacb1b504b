"""The temperature: it lowers the held-out log loss, and changes nothing else."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.metrics import log_loss

from digitlab import CNN, MLP, RNN, Committee, load_model, save_model
from digitlab.models.calibration import TrainingSample, temperature_for
from digitlab.serving import exports

SMOOTHED = {"label_smoothing": 0.1, "batch_size": 32, "epochs": 4}


@pytest.fixture(scope="module")
def digits(mnist):
    return mnist.images[:1000], mnist.labels[:1000], mnist.images[-2000:], mnist.labels[-2000:]


def sample_of(labels, weights=None):
    return TrainingSample.of(np.arange(len(labels)), labels, weights)


@pytest.mark.parametrize("kind", [MLP, CNN, RNN])
def test_a_smoothed_network_gets_surer_and_keeps_its_weights_and_labels(kind, digits):
    X, y, unseen, truth = digits
    model, raw = (kind(**SMOOTHED, calibrate=each).fit(X, y) for each in (True, False))
    assert model.temperature_ < raw.temperature_ == 1
    assert all(map(np.array_equal, model.weights_, raw.weights_))
    probabilities = model.predict_proba(unseen)
    assert (probabilities.argmax(axis=1) == raw.predict(unseen)).all()
    np.testing.assert_allclose(
        probabilities, softmax(raw.logits(unseen).astype(float) / model.temperature_, axis=1)
    )
    assert log_loss(truth, probabilities) < log_loss(truth, raw.predict_proba(unseen))


@pytest.mark.parametrize("epochs", [20, 30, 100])
def test_a_network_that_has_memorised_its_rows_is_made_no_worse(epochs, digits):
    X, y, unseen, truth = digits
    model, raw = (MLP(epochs=epochs, calibrate=each).fit(X, y) for each in (True, False))
    assert model.score(X, y) > 0.99
    found, before = (log_loss(truth, each.predict_proba(unseen)) for each in (model, raw))
    assert found <= before


def test_a_committee_is_calibrated_after_its_vote(digits):
    X, y, unseen, truth = digits
    model = Committee(MLP(**SMOOTHED), 3).fit(X, y)
    assert [member.temperature_ for member in model.members_] == [1, 1, 1]
    mean = np.mean([member.predict_proba(unseen) for member in model.members_], axis=0)
    probabilities = model.predict_proba(unseen)
    np.testing.assert_allclose(probabilities, softmax(np.log(mean) / model.temperature_, axis=1))
    assert (model.predict(unseen) == mean.argmax(axis=1)).all()
    assert log_loss(truth, probabilities) < 0.9 * log_loss(truth, mean)


def made_up(temperature, rows=3000):
    """Scores that are right at this temperature, and their labels."""
    random = np.random.default_rng(0)
    right = 4 * random.normal(size=(rows, 4))
    return right * temperature, (right + random.gumbel(size=right.shape)).argmax(axis=1)


def test_scores_that_are_too_sure_get_the_temperature_of_least_log_loss():
    scores, labels = made_up(2.5)
    best = minimize_scalar(
        lambda t: -log_softmax(scores / t, axis=1)[np.arange(len(labels)), labels].mean(),
        bounds=(1, 10),
    )
    assert temperature_for(scores, sample_of(labels)) == pytest.approx(best.x, abs=0.01)


def test_scores_that_are_not_sure_enough_are_sharpened_with_care():
    scores, labels = made_up(0.4)
    assert 0.4 < temperature_for(scores, sample_of(labels)) < 1


@pytest.mark.parametrize("temperature", [0.3, 0.6, 3])
def test_another_processors_last_bits_give_the_same_temperature(temperature):
    scores, labels = made_up(temperature)
    rounded_otherwise = scores * np.random.default_rng(1).normal(1, 1e-14, scores.shape)
    sample = sample_of(labels)
    assert temperature_for(rounded_otherwise, sample) == temperature_for(scores, sample)


def test_copies_of_the_rows_are_no_more_evidence():
    scores, labels = made_up(0.3, rows=100)
    copied = temperature_for(np.tile(scores, (20, 1)), sample_of(np.tile(labels, 20)))
    assert copied == temperature_for(scores, sample_of(labels)) < 1


@pytest.mark.parametrize(
    "model",
    [MLP(**SMOOTHED), MLP(loss="squared_error", epochs=4), Committee(MLP(**SMOOTHED), 2)],
    ids=["softmax", "sigmoids", "committee"],
)
def test_the_temperature_is_saved_and_exported(model, digits, tmp_path):
    X, y, unseen, _ = digits
    save_model(model.fit(X, y), tmp_path)
    assert load_model(tmp_path).temperature_ == model.temperature_ != 1
    exports.onnx(tmp_path, tmp_path / "m.onnx")
    pixels = {"pixels": unseen.reshape(len(unseen), -1) / np.float32(255)}
    _, found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, pixels)
    np.testing.assert_allclose(found, model.predict_proba(unseen), atol=1e-5)


@pytest.mark.parametrize("name", ["format1/tanh", "format2/cnn"])
def test_a_model_of_an_older_format_says_that_it_is_not_calibrated(name):
    model = load_model(Path(__file__).parents[1] / "stored/models" / name)
    assert (model.calibrate, model.temperature_) == (False, 1)
