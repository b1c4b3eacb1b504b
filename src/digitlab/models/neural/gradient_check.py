"""Checking backpropagation against finite differences, as plain NumPy in float64.

Each parameter is moved a tiny step forth and back along a random direction. Its gradient predicts
how much the loss changes, and the two losses show how much it did. One direction tests all the
parameter's entries at once, so the check costs two forward passes for each parameter.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.committee import Committee
from digitlab.models.estimator import Examples
from digitlab.models.kernels.pixels import as_floats
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.network import Arrays, Network
from digitlab.models.neural.stack import Stack, backward_through, forward_through

if TYPE_CHECKING:
    import pandas as pd

TOLERANCE = 1e-4  # of the relative error
_ROWS = 4
# A step across relu's kink, or a change of the pooling's winner, spoils a difference. So a
# parameter that fails is tried again, in a new direction. A wrong derivative fails every time.
_STEPS = 1e-6, 1e-7, 1e-7, 1e-8, 1e-8
_ROUNDING = 1e-10  # a change of the loss below this fraction is too small to measure well


def check_gradients(network: Network | Committee, X: Any, y: Any) -> "pd.DataFrame":
    """Compare a network's backpropagation with finite differences, on a few rows of X and y.

    The result has a row for each parameter, by name: its relative `error`, whether that is `ok`,
    and if it is not, the `culprit`: the layer or loss whose derivative is wrong. The network need
    not be fitted, and is not changed.
    """
    import pandas as pd

    checked = network.network if isinstance(network, Committee) else network
    if not isinstance(checked, Network):
        raise DigitlabError(
            f"check_gradients takes an MLP, a CNN or an RNN, not {type(checked).__name__}."
        )
    checked = checked.validated()
    _, _, examples = checked.examples_of(X, y)
    checked.check_memory(_ROWS, examples.shape, examples.classes)
    results = GradientCheck(checked, examples.subset(a_few(len(examples.labels)))).results()
    return pd.DataFrame(results).set_index("parameter")


def a_few(count: int) -> Array:
    """The places of the rows to check on, spread evenly over so many."""
    return np.linspace(0, count - 1, _ROWS).astype(int)


class ParameterResult(NamedTuple):
    parameter: str
    error: float
    ok: bool
    culprit: str  # empty if it is ok


class GradientCheck:
    """One training step on these examples, which can be run again with a parameter moved."""

    @np.errstate(all="ignore")  # as in compiled code
    def __init__(self, network: Network, examples: Examples) -> None:
        self._network, self._examples = network, examples
        self._random = stream(0, "gradient check")
        self._arrays = self._weights_to_check_at()
        self._y = as_floats(examples.targets(network.label_smoothing)).astype(float)
        # Some images are made brighter, to reach the large values that a trained network has.
        x = as_floats(examples.pixels).astype(float)
        x *= np.geomspace(1, 8, len(x))[:, None] / (abs(x).max() or 1)

        # One pass keeps what each layer was given, and the mean loss's derivative by it.
        self._base = self._bound(self._arrays)
        self._values = _continued(self._base, [x])
        # The loss sees logits of ordinary size, where a guard such as log(o + 1e-9) has no effect.
        self._logit_scale = 1 / max(1, abs(self._values[-1]).max() / 3)
        self._mean_loss, d = self._loss(self._values[-1])
        self._derivatives = [d]
        for layer in reversed(self._base.layers):
            self._derivatives.insert(0, backward_through(layer, self._derivatives[0].copy()))
        self._base.refuse_undeclared_arrays()

    def _weights_to_check_at(self) -> Arrays:
        """The start, with noise: a gain of exactly 1, or a bias of 0, would hide a mistake."""
        stack = self._stack()
        arrays = {name: a.astype(float) for name, a in stack.first_values(self._random).items()}
        for name in stack.parameters:
            w, noise = arrays[name], self._random.random(arrays[name].shape) - 0.5
            arrays[name] = w * (1 + noise) if w.all() else w + noise / np.sqrt(len(w))
        return arrays

    def _stack(self) -> Stack:
        return self._network.stack(self._examples.shape, self._examples.outputs)

    def _bound(self, arrays: Arrays) -> Stack:
        """It is always step 1, which holds dropout fixed, and the running state is a copy."""
        stack = self._stack()
        state = {name: a.copy() for name, a in arrays.items() if name not in stack.parameters}
        return stack.bind(arrays | state, t=np.array(1.0))

    def _loss(self, z: Array) -> tuple[float, Array]:
        """The mean over the rows, and its derivative by the logits."""
        _, value, derivative = LOSSES[self._network.loss](z * self._logit_scale, self._y)
        return value.sum() / len(z), derivative * self._logit_scale / len(z)

    @np.errstate(all="ignore")
    def results(self) -> list[ParameterResult]:
        return [self._result(name) for name in self._base.parameters]

    def _result(self, name: str) -> ParameterResult:
        failures = []
        for step in _STEPS:
            if (result := self._attempt(name, step)).ok:
                return result
            failures.append(result)
        # A kink may have spoiled one attempt too, and have drawn the blame there.
        culprits = [each.culprit for each in failures]
        return failures[0]._replace(culprit=max(culprits, key=culprits.count))

    def _attempt(self, name: str, step: float) -> ParameterResult:
        w, gradient, first = (
            self._arrays[name],
            self._base.gradient(name),
            self._base.place_of(name),
        )
        # Entries of this size move each of the layer's outputs by about `step`.
        spread = step / np.sqrt(len(w))
        move = (self._random.random(w.shape) - 0.5) * (spread * np.sqrt(12))
        known = self._values[: first + 1]
        ahead = _continued(self._bound(self._arrays | {name: w + move}), known)
        behind = _continued(self._bound(self._arrays | {name: w - move}), known)

        predicted = np.sum(gradient * move)
        measured = (self._loss(ahead[-1])[0] - self._loss(behind[-1])[0]) / 2
        # By chance both may be near 0, so the error is relative to the usual size of such a change.
        usual = spread * np.sqrt(np.sum(gradient**2))
        size = np.nanmax([usual, abs(measured), _ROUNDING * (1 + abs(self._mean_loss)), 0])
        error = float(abs(predicted - measured) / size)
        if error < TOLERANCE:
            return ParameterResult(name, error, True, "")

        # The change of each later value, times the derivative by it, predicts the same change.
        later = list(zip(self._derivatives, ahead, behind, strict=True))[first + 1 :]
        predictions = [predicted, *(np.sum(d * (a - b)) / 2 for d, a, b in later), measured]
        return ParameterResult(name, error, False, self._culprit(predictions, first, size))

    def _culprit(self, predictions: list[float], first: int, size: float) -> str:
        """The last place at which one prediction departs from the next. It spoils all before it."""
        suspects = [f"the layer {layer}" for layer in self._base.layers[first:]]
        suspects.append(f"the loss {self._network.loss}")
        agrees = abs(np.diff(predictions)) < TOLERANCE * size / len(predictions)
        return suspects[np.flatnonzero(~agrees)[-1]]


def _continued(stack: Stack, known: list[Array]) -> list[Array]:
    """What each layer is given, and then the logits. The first few are known."""
    values = list(known)
    for layer in stack.layers[len(known) - 1 :]:
        values.append(forward_through(layer, values[-1].copy()))  # it may work in place
    return values
