"""Checking a network's backpropagation against finite differences, as plain NumPy in float64.

Users call `check_gradients`, and the train stage runs the same check on every network.

Each parameter is moved a tiny step forwards and backwards along a random direction. Its gradient
predicts how much the loss changes, and the two losses show how much it did. One direction tests all
the parameter's entries at once, so the check costs two forward passes for each parameter.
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
_ROWS = 4  # how many examples the check runs on
# A step that crosses relu's kink, or changes which pixel a pooling picks, spoils a finite
# difference. So a parameter that fails is tried again, in a new direction and with the next of
# these step sizes. A wrong derivative fails every time.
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
    few_examples = examples.subset(rows_to_check(len(examples.labels)))
    return pd.DataFrame(GradientCheck(checked, few_examples).results()).set_index("parameter")


def rows_to_check(count: int) -> Array:
    """The indices of the few examples that the check runs on, spread evenly over `count`."""
    return np.linspace(0, count - 1, _ROWS).astype(int)


class ParameterResult(NamedTuple):
    """One row of the table that `check_gradients` returns."""

    parameter: str
    error: float
    ok: bool
    culprit: str  # the layer or loss whose derivative is wrong, or "" if the parameter is ok


class GradientCheck:
    """One forward and backward pass on some examples, to be repeated with a parameter moved."""

    @np.errstate(all="ignore")  # as in compiled code
    def __init__(self, network: Network, examples: Examples) -> None:
        self._network, self._examples = network, examples
        self._random = stream(0, "gradient check")
        self._arrays = self._weights_to_check_at()
        self._y = as_floats(examples.targets(network.label_smoothing)).astype(float)
        # Some images are made brighter, to reach the large values that a trained network has.
        x = as_floats(examples.pixels).astype(float)
        x *= np.geomspace(1, 8, len(x))[:, None] / (abs(x).max() or 1)

        # Keep each layer's input, and the mean loss's derivative with respect to that input.
        self._unmoved = self._stack_with(self._arrays)
        self._values = _finish_forward_pass(self._unmoved, [x])
        # The loss sees logits of ordinary size, where a guard such as log(o + 1e-9) has no effect.
        self._logit_scale = 1 / max(1, abs(self._values[-1]).max() / 3)
        self._mean_loss, d = self._loss(self._values[-1])
        self._derivatives = [d]
        for layer in reversed(self._unmoved.layers):
            self._derivatives.insert(0, backward_through(layer, self._derivatives[0].copy()))
        self._unmoved.refuse_undeclared_arrays()

    def _weights_to_check_at(self) -> Arrays:
        """The initial arrays plus noise. A gain of exactly 1, or a bias of 0, hides mistakes."""
        stack = self._stack()
        arrays = {name: a.astype(float) for name, a in stack.first_values(self._random).items()}
        for name in stack.parameters:
            w = arrays[name]
            noise = self._random.random(w.shape) - 0.5
            arrays[name] = w * (1 + noise) if w.all() else w + noise / np.sqrt(len(w))
        return arrays

    def _stack(self) -> Stack:
        return self._network.stack(self._examples.shape, self._examples.outputs)

    def _stack_with(self, arrays: Arrays) -> Stack:
        """New layers in training mode, with these arrays and a copy of the running state.

        It is always step 1, so that dropout drops the same units in every pass.
        """
        stack = self._stack()
        state = {name: a.copy() for name, a in arrays.items() if name not in stack.parameters}
        return stack.bind(arrays | state, t=np.array(1.0))

    def _loss(self, z: Array) -> tuple[float, Array]:
        """The mean loss over the rows, and its derivative with respect to the logits z."""
        _, value, derivative = LOSSES[self._network.loss](z * self._logit_scale, self._y)
        return value.sum() / len(z), derivative * self._logit_scale / len(z)

    @np.errstate(all="ignore")
    def results(self) -> list[ParameterResult]:
        return [self._result(name) for name in self._unmoved.parameters]

    def _result(self, name: str) -> ParameterResult:
        """Check one parameter, in up to five directions."""
        failures = []
        for step in _STEPS:
            result = self._attempt(name, step)
            if result.ok:
                return result
            failures.append(result)
        # A kink may have spoiled an attempt too, so blame what most of the attempts blame.
        culprits = [failure.culprit for failure in failures]
        return failures[0]._replace(culprit=max(culprits, key=culprits.count))

    def _attempt(self, name: str, step: float) -> ParameterResult:
        """Check one parameter along one random direction."""
        w, gradient = self._arrays[name], self._unmoved.gradient(name)
        layer_index = self._unmoved.place_of(name)
        # Entries with this standard deviation move each of the layer's outputs by about `step`.
        deviation = step / np.sqrt(len(w))
        move = (self._random.random(w.shape) - 0.5) * (deviation * np.sqrt(12))
        unchanged = self._values[: layer_index + 1]
        ahead = _finish_forward_pass(self._stack_with(self._arrays | {name: w + move}), unchanged)
        behind = _finish_forward_pass(self._stack_with(self._arrays | {name: w - move}), unchanged)

        predicted = np.sum(gradient * move)
        measured = (self._loss(ahead[-1])[0] - self._loss(behind[-1])[0]) / 2
        # By chance both may be near 0, so the error is relative to the usual size of such a change.
        usual = deviation * np.sqrt(np.sum(gradient**2))
        scale = np.nanmax([usual, abs(measured), _ROUNDING * (1 + abs(self._mean_loss)), 0])
        error = float(abs(predicted - measured) / scale)
        if error < TOLERANCE:
            return ParameterResult(name, error, True, "")

        # The change in any later layer's input, times the derivative there, should also equal
        # the change of the loss.
        later = list(zip(self._derivatives, ahead, behind, strict=True))[layer_index + 1 :]
        estimates = [predicted, *(np.sum(d * (a - b)) / 2 for d, a, b in later), measured]
        return ParameterResult(name, error, False, self._culprit(estimates, layer_index, scale))

    def _culprit(self, estimates: list[float], first_layer: int, scale: float) -> str:
        """The name of the layer or loss whose derivative is wrong.

        `estimates` are of one change of the loss: from the parameter's gradient, from the output
        of each layer from `first_layer` on, and last as measured. Two neighbours disagree if what
        lies between them is wrong. The last such pair counts, as its error spoils all before it.
        """
        suspects = [f"the layer {layer}" for layer in self._unmoved.layers[first_layer:]]
        suspects.append(f"the loss {self._network.loss}")
        agrees = abs(np.diff(estimates)) < TOLERANCE * scale / len(estimates)
        return suspects[np.flatnonzero(~agrees)[-1]]


def _finish_forward_pass(stack: Stack, known: list[Array]) -> list[Array]:
    """The input of every layer and then the logits, given the first few inputs as `known`."""
    values = list(known)
    for layer in stack.layers[len(known) - 1 :]:
        values.append(forward_through(layer, values[-1].copy()))  # a layer may work in place
    return values
