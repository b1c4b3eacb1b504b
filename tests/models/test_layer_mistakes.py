"""A mistake in a layer gets one plain error that names it, in a fit and in the gradient check."""

import numpy as np
import pytest

from digitlab import MLP, DigitlabError, check_gradients
from digitlab.models.neural.layers import BatchNorm


def setting(**gradients):
    def backward(self, d):
        self.gradients = {name: make(d) for name, make in gradients.items()}
        return d

    return backward


def summed(d):
    return d.sum(axis=0)


@pytest.mark.parametrize("run", [MLP.fit, check_gradients])
@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        ("forward", lambda self, z: None, "forward must return the layer's output"),
        ("backward", lambda self, d: None, "backward must return the loss's derivative"),
        ("backward", lambda self, d: (d, d), "not a tuple"),
        ("backward", setting(gian=summed, shift=summed), "Did you mean gain?"),
        ("backward", setting(gain=abs, shift=summed), "a gradient of shape"),
        ("backward", setting(gain=lambda d: None, shift=summed), "must be an array"),
    ],
)
def test_a_mistake(monkeypatch, run, method, mistake, message):
    monkeypatch.setattr(BatchNorm, method, mistake)
    with pytest.raises(DigitlabError, match=r"^BatchNorm") as caught:
        run(MLP(batch_norm=True, epochs=1), np.eye(16), np.arange(16) % 2)
    assert message in str(caught.value) and "\n" not in str(caught.value)
