"""What a layer declares is started, trained, saved and exported. Batch norm is held to NumPy."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.io import loadmat

from digitlab import MLP, DigitlabError, check_gradients, load_model, save_model
from digitlab.models.neural.layers import Activate, Dense, Layer
from digitlab.models.neural.parameters import Init, bias, glorot, parameter, running_state
from digitlab.models.registry import KINDS
from digitlab.serving import exports

pytestmark = pytest.mark.filterwarnings("ignore:it predicts one class only")
PLAIN_DESCENT = {"optimizer": "sgd", "schedule": "constant", "shuffle": False}


class Scale(Layer):
    """Counts its training steps in both ways that a student might write."""

    def __init__(self, units):
        self.gain = parameter(units, start=2.0, penalised=False)
        self.assigned, self.changed = running_state(1, 0.0), running_state((2, 3), 5.0)

    def forward(self, x):
        if self.training:
            self.assigned = self.assigned + 1
            self.changed += 1
        self.x = x
        return x * self.gain

    def backward(self, d):
        self.gradients = {"gain": (d * self.x).sum(axis=0)}
        return d * self.gain


class Residual(Layer):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return x + self.inner[1].forward(self.inner[0].forward(x))

    def backward(self, d):
        return d + self.inner[0].backward(self.inner[1].backward(d))


@dataclass(kw_only=True, eq=False)
class Homemade(MLP):
    def activation_layers(self, units):
        block = Residual([Dense(units, units, Init(glorot)), Activate("tanh")])
        return [Scale(units), Activate(self.activation), block]


@pytest.fixture(scope="module")
def digits(mnist):
    return mnist.images[:200], mnist.labels[:200]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_new_layers_arrays_are_trained_and_kept(compiled, digits, tmp_path, monkeypatch):
    monkeypatch.setattr("digitlab.models.kernels.vocabulary.COMPILED", compiled)
    monkeypatch.setitem(KINDS, "homemade", f"{__name__}:Homemade")
    model = Homemade(hidden=(12,), batch_size=50, epochs=10, learning_rate=0.02).fit(*digits)
    assert model.score(*digits) > 0.8
    assert check_gradients(model, *digits).ok.all()
    assert [each.shape for each in model.weights_[:3]] == [(785, 12), (13, 12), (13, 10)]

    save_model(model, tmp_path)
    assert (load_model(tmp_path).logits(digits[0]) == model.logits(digits[0])).all()
    exports.weights(tmp_path, tmp_path / "m.mat")
    arrays = loadmat(tmp_path / "m.mat")
    assert arrays["Scale1_assigned"] == 40 and (arrays["Scale1_changed"] == 45).all()
    assert 0 < abs(arrays["Scale1_gain"] - 2).max() < 1
    assert (arrays["W3"] == model.weights_[2][1:]).all()


def test_a_network_needs_no_matrix_with_biases(digits, monkeypatch):
    def biases_first(self, inputs, units, init):
        self.b, self.W = bias(units), parameter((inputs, units), init.weights, penalised=True)

    expected = MLP(hidden=(), epochs=2).fit(*digits).logits(digits[0])
    monkeypatch.setattr(Dense, "__init__", biases_first)
    model = MLP(hidden=(), epochs=2).fit(*digits)
    assert list(model.named_weights()) == ["Dense1.b", "Dense1.W"]
    assert (model.logits(digits[0]) == expected).all()


def test_only_what_is_declared_so_is_penalised_or_follows_the_bias_rate(digits):
    model = Homemade(hidden=(12,), batch_size=200, epochs=1, learning_rate=0.1, **PLAIN_DESCENT)
    plain = model.fit(*digits).named_weights()

    def changed_by(**settings):
        found = replace(model, **settings).fit(*digits).named_weights()
        return {name for name in plain if (found[name] != plain[name]).any()}

    assert changed_by(l2=0.5) == changed_by(weight_decay=0.5) == {"W1", "W2", "W3"}
    assert changed_by(bias_rate=0.5) == {"b1", "b2", "b3"}


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        (lambda d: {}, r'Scale.backward must set self.gradients\["gain"\]'),
        (lambda d: {"gain": d}, r"Scale.backward gives gain a gradient of shape \(\d+, 100\)"),
        (lambda d: [d.sum(axis=0)], "Scale.gradients must be a dict"),
        (lambda d: {"x": d}, r"self.x, which would not be trained. Declare it with parameter"),
    ],
)
def test_a_missing_or_misshapen_gradient_is_named(gradients, message, digits, monkeypatch):
    def backward(self, d):
        self.gradients = gradients(d)
        return d

    monkeypatch.setattr(Scale, "backward", backward)
    for use in (Homemade.fit, check_gradients):
        with pytest.raises(DigitlabError, match=message):
            use(Homemade(), *digits)


class Forgetful(Layer):
    def __init__(self):
        self.running = {"mean": np.zeros(100)}

    def forward(self, x):
        self.running["mean"] = 0.9 * self.running["mean"] + 0.1 * x.mean(axis=0)
        return x

    def backward(self, d):
        return d


def test_state_that_is_not_declared_is_refused(digits, monkeypatch):
    monkeypatch.setattr(MLP, "activation_layers", lambda *_: [Forgetful()])
    with pytest.raises(DigitlabError, match=r"self.running\['mean'\], .* running_state"):
        MLP().fit(*digits)


def test_a_model_whose_layers_have_changed_is_refused(digits, tmp_path, monkeypatch):
    save_model(MLP(epochs=1).fit(*digits), tmp_path)
    monkeypatch.setattr(MLP, "activation_layers", Homemade.activation_layers)
    with pytest.raises(DigitlabError, match="weights do not fit its layers"):
        load_model(tmp_path)


def test_batch_norm_keeps_running_averages_and_predicts_by_them(mnist):
    X, y = mnist.images[:301].reshape(301, -1) / 255, mnist.labels[:301]
    model = MLP(hidden=(7,), batch_norm=True, batch_size=20, epochs=1, **PLAIN_DESCENT)
    arrays = model.set_params(learning_rate=1e-30).fit(X, y).named_weights()
    z = X @ arrays["W1"] + arrays["b1"]
    batches = z[:300].reshape(15, 20, 7)  # the last batch, of one row, does not count
    for name, by_batch in (("mean", batches.mean(axis=1)), ("variance", batches.var(axis=1))):
        expected = by_batch[:10].mean(axis=0)
        for later in by_batch[10:]:
            expected = 0.9 * expected + 0.1 * later
        np.testing.assert_allclose(arrays[f"BatchNorm1.{name}"][0], expected, atol=1e-5)

    arrays = model.set_params(learning_rate=0.3).fit(X, y).named_weights()
    gain, shift, mean, variance = model.weights_[2:]
    h = (X @ arrays["W1"] + arrays["b1"] - mean) / np.sqrt(variance + 1e-5) * gain + shift
    expected = np.maximum(h, 0) @ arrays["W2"] + arrays["b2"]
    np.testing.assert_allclose(model.logits(X), expected, atol=1e-4)
    assert gain.std() > 0.01
