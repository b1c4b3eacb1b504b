"""The pipeline in reader/, in miniature, and its agreement with what the package ships."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import yaml

from digitlab.core.files import write_arrays
from digitlab.models.kernels.vocabulary import matrix, row_by_row
from digitlab.ocr import recognizer
from reader import ROOT, settings
from reader.examples import ribbon_part
from reader.targets import loss_and_derivative, targets_at
from reader.train import WIDTH, Recipe, packaged, train

SHIPPED = Recipe(**settings.read_params()["train"])
TINY = replace(SHIPPED, kernels=[3, 3], channels=[4, 8], hidden=[16, 16], steps=40, batch_size=2)


@pytest.fixture(scope="module")
def examples():
    return ribbon_part(seed=0, job=0, pictures=40)


def test_the_shipped_weights_are_those_of_the_lock_and_small():
    lock = yaml.safe_load((ROOT / "reader/dvc.lock").read_text())["stages"]["train"]
    assert lock["outs"][0]["md5"] == hashlib.md5(recognizer.WEIGHTS.read_bytes()).hexdigest()
    assert lock["params"]["params.yaml"]["train"] == settings.read_params()["train"]
    assert recognizer.WEIGHTS.stat().st_size < 2_000_000


def test_training_repeats_to_the_byte_and_numpy_runs_the_same_network(examples, tmp_path):
    weights = train(TINY, *examples, seed=0)
    again = train(TINY, *ribbon_part(seed=0, job=0, pictures=40), seed=0)
    assert [each.tobytes() for each in weights] == [each.tobytes() for each in again]

    write_arrays(tmp_path / "w.npz", packaged(TINY, weights))
    rounded = TINY.stack().from_weights([each.astype(np.float16) for each in weights])
    arrays = {name: matrix(values) for name, values in rounded.items()}
    compiled = row_by_row(lambda x: TINY.stack().bind(arrays).forward(x).reshape(len(x), -1), 1)
    window = examples[0][:, :WIDTH] / np.float32(255)
    outputs = recognizer.forward(window, recognizer.load_weights(tmp_path / "w.npz"))
    np.testing.assert_allclose(outputs.ravel(), compiled(window.reshape(1, -1))[0], atol=1e-4)
    assert outputs[:, 0].mean() > outputs[:, 1:15].mean() + 0.5  # most positions have no symbol


def test_a_long_strip_gives_the_same_answers_in_parts(examples, monkeypatch):
    strip, weights = examples[0][:, :900], recognizer.load_weights()
    in_parts = recognizer.scan(strip, weights)
    monkeypatch.setattr(recognizer, "_POSITIONS_AT_ONCE", 1000)
    for part, whole in zip(in_parts, recognizer.scan(strip, weights), strict=True):
        np.testing.assert_allclose(part, whole, atol=1e-3)


def test_the_shipped_network_answers_the_targets_of_new_examples(examples):
    ribbon, symbols = examples
    positions = recognizer.scan(ribbon, recognizer.load_weights())
    targets = targets_at(positions.x, symbols)
    centred = targets[:, 0] == 0
    assert centred.sum() >= len(symbols)
    found, wanted = (each[centred, :15].argmax(1) for each in (positions.probabilities, targets))
    assert np.mean(found == wanted) > 0.85
    wanted_x = positions.x + recognizer.BOX_UNIT * targets[:, 15]
    assert np.median(abs(positions.boxes[:, 0] - wanted_x)[centred]) < 0.5


def test_the_derivative_by_the_logits_is_that_of_the_loss(examples):
    targets = targets_at(np.arange(0, 200, 4), examples[1]).astype(float)
    outputs, direction = np.random.default_rng(0).normal(size=(2, 50, 19))
    direction[:, 15:] = 0
    above, below = (loss_and_derivative(outputs + h * direction, targets)[0] for h in (1e-5, -1e-5))
    derivative = loss_and_derivative(outputs, targets)[1]
    assert (above - below).sum() / 2e-5 == pytest.approx((derivative * direction).sum(), rel=1e-5)
