"""The loop over a network's epochs: its schedules, stopping early, and resuming."""

from dataclasses import replace

import numpy as np
import pytest

from digitlab import CNN, MLP, RNN
from digitlab.models.estimator import Monitor
from digitlab.models.neural import epochs, minibatches
from digitlab.training import job as jobs

pytestmark = pytest.mark.filterwarnings("ignore:it predicts one class only")


@pytest.mark.parametrize("model", [MLP(), CNN(), RNN()], ids=type)
def test_the_cosine_schedule_falls_from_the_rate_towards_zero(model, mnist, monkeypatch):
    seen = []

    def steps(x, y, numbers):
        seen.extend(numbers[1])
        return np.zeros((len(x.rows), 10), np.float32)

    monkeypatch.setattr(epochs, "in_turn", lambda *_: steps)
    model = replace(model, schedule="cosine", learning_rate=0.2, epochs=3, batch_size=30)
    model.fit(mnist.images[:50], mnist.labels[:50])
    assert seen == pytest.approx([0.2, 0.18660, 0.15, 0.1, 0.05, 0.01340], abs=1e-5)


def test_distortions_fade_with_the_fourth_power_of_the_time(mnist, monkeypatch):
    seen = []
    monkeypatch.setattr(
        minibatches, "random_mixes", lambda _, count, *__: np.ones((count, 56), "f4")
    )
    monkeypatch.setattr(
        minibatches, "compiled_per_pixel", lambda *_: lambda x, mixes: seen.append(mixes) or x
    )
    MLP(affine=1, fade=0.8, epochs=4).fit(mnist.images[:50], mnist.labels[:50])
    expected = 1 - 0.8 * (np.arange(200) / 200) ** 4
    np.testing.assert_allclose(np.vstack(seen)[:, 7], expected, rtol=1e-6)


def test_the_error_bound_ends_training(mnist):
    errors = MLP(epochs=50, error_bound=30).fit(mnist.images[:200], mnist.labels[:200]).history_
    assert errors["error_sum"][-1] <= 30 < errors["error_sum"][-2]


def test_early_stopping_keeps_the_best_epoch(mnist):
    X, y = mnist.images[:400], mnist.labels[:400]
    model = MLP(
        epochs=200, schedule="constant", early_stopping=True, patience=3, learning_rate=0.01
    )
    losses = model.fit(X, y).history_["validation_loss"]
    assert len(losses) == losses.argmin() + 4 < 200
    shorter = replace(model, epochs=int(losses.argmin()) + 1).fit(X, y)
    assert (shorter.coef_ == model.coef_).all()


def test_early_stopping_is_not_judged_on_copies_of_its_training_images(mnist):
    X, y = (np.tile(mnist.images[:200], (3, 1, 1)), np.random.default_rng(0).integers(2, size=200))
    model = MLP(epochs=60, early_stopping=True, patience=60, validation_fraction=0.3)
    model.fit(X, np.tile(y, 3))
    assert model.history_["validation_accuracy"][-1] < 0.7 < model.history_["accuracy"][-1]


def test_watched_rows_are_scored_and_steer_nothing(mnist):
    X, y, monitor = mnist.images[:400], mnist.labels[:400], Monitor()
    monitor.watched_rows = np.arange(300, 400)
    model = MLP(epochs=3).fit(X, y, rows=np.arange(300), monitor=monitor)
    assert model.history_["watched_accuracy"][-1] == model.score(X[300:], y[300:])
    assert (model.coef_ == MLP(epochs=3).fit(X[:300], y[:300]).coef_).all()


class Interrupter(Monitor):
    saved, epochs = None, 0

    def save_checkpoint(self, state):
        self.saved = {name: array.copy() for name, array in state.items()}

    def load_checkpoint(self):
        return self.saved

    def progress(self, fraction, **figures):
        self.epochs += 1
        if self.epochs == 5:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    "model",
    [
        MLP(elastic=1.0, early_stopping=True, batch_norm=True),
        CNN(affine=0.5, fade=0.8),
        RNN(hidden=8),
    ],
)
def test_a_resumed_fit_ends_with_the_same_bits(model, mnist):
    X, y, monitor = mnist.images[:300], mnist.labels[:300], Interrupter()
    model = replace(model, epochs=7, checkpoint_every=2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, monitor=monitor)
    resumed = model.fit(X, y, monitor=monitor).predict_proba(X)
    assert monitor.epochs == 5 + 3
    assert (resumed == model.fit(X, y).predict_proba(X)).all()


def test_a_damaged_checkpoint_is_not_used(mnist, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "cache_folder", lambda _: tmp_path)
    job = jobs.Job(MLP(epochs=3, checkpoint_every=2), np.arange(90), np.arange(9), True, "")
    said, data = [], jobs.Data(mnist.images, mnist.labels)

    def fit():
        return jobs.run(job, data, lambda *_, **__: None, said.append).model.coef_.tobytes()

    assert fit() == (expected := fit()) and len(said) == 1
    job.checkpoint.write_bytes(job.checkpoint.read_bytes().replace(b"{'descr'", b"{{descr'"))
    assert fit() == expected and len(said) == 1


def test_an_uncompiled_fit_shares_nothing_with_a_compiled_one(mnist, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "cache_folder", lambda _: tmp_path)
    model, said = MLP(epochs=3, checkpoint_every=2), []

    def checkpoint():
        job = jobs.Job(model, np.arange(90), np.arange(9), True, "")
        data = jobs.Data(mnist.images, mnist.labels)
        return jobs.run(job, data, lambda *_, **__: None, said.append).checkpoint

    compiled, code = checkpoint(), jobs.code_of(model)
    monkeypatch.setattr("digitlab.models.kernels.vocabulary.COMPILED", False)
    assert checkpoint() is None and not said
    assert list(tmp_path.iterdir()) == [compiled]
    assert jobs.code_of(model) != code  # by which a cluster's workers are judged
