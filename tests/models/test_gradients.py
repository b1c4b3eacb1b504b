"""`check_gradients` passes every choice of every network, and names what a mistake is in."""

from dataclasses import fields, replace
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

from digitlab import CNN, MLP, RNN, Committee, DigitlabError, FitWarning, OneVsAll, check_gradients
from digitlab.models.functions import log_softmax
from digitlab.models.neural.activations import ACTIVATIONS
from digitlab.models.neural.convolution import Pool
from digitlab.models.neural.gru import GRU
from digitlab.models.neural.layers import BatchNorm, Dense, Dropout
from digitlab.models.neural.losses import LOSSES, Loss
from digitlab.models.neural.network import Network
from digitlab.models.registry import KINDS, class_of


def choices():
    """Each kind of network with each value of each setting that is a switch or a table's key."""
    for kind in KINDS:
        if issubclass(network := class_of(kind), Network):
            for field in fields(network):
                values = get_args(field.type) if get_origin(field.type) is Literal else ()
                for value in [not field.default] if field.type is bool else values:
                    model = network(**{field.name: value})
                    if hasattr(model, "dropout"):
                        model.dropout = 0.3
                    yield pytest.param(model, id=f"{kind}-{field.name}-{value}")


@pytest.fixture(scope="module")
def digits(mnist):
    """Their blank paper ties every pooling, and would put a relu on its kink."""
    return mnist.images[:40, 6:22, 6:22], mnist.labels[:40]


@pytest.mark.parametrize("model", list(choices()))
def test_every_choice_has_the_right_gradients(model, digits):
    X, y = digits
    for images, labels in ((X, y), (X > 0, y % 2), (0 * X, y)):
        table = check_gradients(replace(model, label_smoothing=0.1), images, labels)
        assert table.ok.all(), table


def test_the_table_has_a_row_for_each_parameter(digits):
    table = check_gradients(Committee(MLP(batch_norm=True)), *digits)
    names = ["Dense1.W", "BatchNorm1.gain", "BatchNorm1.shift", "Dense2.W", "Dense2.b"]
    assert table.index.tolist() == names
    assert 0 < table.error["Dense1.W"] < 1e-7


def test_only_networks_are_checked(digits):
    with pytest.raises(DigitlabError, match="an MLP, a CNN or an RNN, not OneVsAll"):
        check_gradients(OneVsAll(), *digits)


def culprits(model, digits):
    return set(check_gradients(model, *digits).culprit) - {""}


@pytest.mark.parametrize("model", [MLP(hidden=(20, 20)), CNN()], ids=type)
@pytest.mark.parametrize(
    "edit",
    [
        {"derivative": lambda z, h: 1.01 * (z > 0)},
        {"derivative": lambda z, h: np.nan * z},
        {"value": lambda z: np.clip(z, 0, 3)},
    ],
)
def test_a_wrong_activation_is_named(model, edit, digits, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "relu", ACTIVATIONS["relu"]._replace(**edit))
    assert culprits(model, digits) == {"the layer Activate(relu)"}
    assert check_gradients(model, *digits).ok.tolist()[-2:] == [True, True]  # the output layer's


@pytest.mark.parametrize("layer", [Dense, Dropout, BatchNorm, Pool])
def test_a_layer_that_passes_back_a_wrong_derivative_is_named(layer, digits, monkeypatch):
    backward = layer.backward
    monkeypatch.setattr(layer, "backward", lambda self, d: 0.9 * backward(self, d))
    assert culprits(CNN(dropout=0.2, batch_norm=True), digits) == {f"the layer {layer.__name__}"}


def test_a_forgotten_gain_shows_although_it_starts_at_one(digits, monkeypatch):
    backward = BatchNorm.backward
    monkeypatch.setattr(BatchNorm, "backward", lambda self, d: backward(self, d) / self.gain)
    assert culprits(MLP(batch_norm=True), digits) == {"the layer BatchNorm"}


def test_a_wrong_gradient_of_one_parameter_fails_that_row_alone(digits, monkeypatch):
    backward = GRU.backward

    def halved(self, d):
        d = backward(self, d)
        self.gradients["U"] /= 2
        return d

    monkeypatch.setattr(GRU, "backward", halved)
    table = check_gradients(RNN(), *digits)
    assert table[~table.ok].culprit.to_dict() == {"GRU1.U": "the layer GRU"}


def softmax_only(z, y):
    outputs = np.exp(log_softmax(z))
    return Loss(outputs, -y * log_softmax(z), outputs - y)


def test_a_wrong_loss_is_named(digits, monkeypatch):
    wrong = lambda z, y: softmax_only(z, y)._replace(derivative=z - y)  # noqa: E731
    monkeypatch.setitem(LOSSES, "cross_entropy", wrong)
    assert culprits(MLP(), digits) == {"the loss cross_entropy"}


def test_a_guard_against_the_log_of_zero_raises_no_alarm(digits, monkeypatch):
    def guarded(z, y):
        loss = softmax_only(z, y)
        return loss._replace(value=-y * np.log(loss.outputs + 1e-9))

    monkeypatch.setitem(LOSSES, "cross_entropy", guarded)
    assert not culprits(CNN(), digits) and not culprits(MLP(), digits)


@pytest.mark.filterwarnings("error")
def test_a_softmax_of_one_logit_gets_a_warning(digits, monkeypatch):
    X, y = digits
    for loss in LOSSES:
        MLP(loss=loss).fit(X, y % 2)
    monkeypatch.setitem(LOSSES, "cross_entropy", softmax_only)
    MLP().fit(X, y)
    with pytest.warns(FitWarning) as caught:
        MLP().fit(X, y % 2)
    assert "a softmax of one logit is always 1" in str(caught[0].message)
    assert caught[0].filename == __file__
