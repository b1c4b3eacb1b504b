"""Checking a network's backpropagation against finite differences, as plain NumPy in float64.

Users call `check_gradients`, and the train stage runs the same check on every network.

A parameter here is a whole array, such as a layer's W. Each parameter is moved a tiny step forwards
and backwards along a random direction. Its gradient predicts how much the loss changes, and the two
losses show how much it really changed. One direction tests all the parameter's entries at once, so
the check costs two forward passes for each parameter.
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
        """Run one forward and one backward pass, with no parameter moved, and keep their values."""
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
        # Scale the logits into -3..3 for the loss. With larger logits, a harmless guard in a user's
        # loss, such as log(o + 1e-9), would change its slope and fail the check.
        self._logit_scale = 1 / max(1, abs(self._values[-1]).max() / 3)
        self._mean_loss, d = self._loss(self._values[-1])
        self._derivatives = [d]
        for layer in reversed(self._unmoved.layers):
            self._derivatives.insert(0, backward_through(layer, self._derivatives[0].copy()))
        self._unmoved.refuse_undeclared_arrays()

    def _weights_to_check_at(self) -> Arrays:
        """The network's initial arrays, with random noise added to the parameters.

        Initial values such as a gain of 1 or a bias of 0 would hide a missing factor or term.
        """
        stack = self._stack()
        arrays = {name: a.astype(float) for name, a in stack.first_values(self._random).items()}
        for name in stack.parameters:
            w = arrays[name]
            noise = self._random.random(w.shape) - 0.5
            # Multiplying would leave zeros as they are, so an array with zeros gets noise added.
            arrays[name] = w * (1 + noise) if w.all() else w + noise / np.sqrt(len(w))
        return arrays

    def _stack(self) -> Stack:
        return self._network.stack(self._examples.shape, self._examples.outputs)

    def _stack_with(self, arrays: Arrays) -> Stack:
        """Make new layers in training mode, which use these arrays.

        Arrays that are not trained, such as batch norm's running means, are copied, because a
        forward pass changes them. The step number t is always 1, so that dropout drops the same
        units in every pass.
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
        """Check one parameter. It passes as soon as one attempt does, of up to five."""
        failures = []
        for step in _STEPS:
            result = self._attempt(name, step)
            if result.ok:
                return result
            failures.append(result)
        # An attempt whose step crossed relu's kink may blame the wrong layer. So report the culprit
        # that is named most often.
        culprits = [failure.culprit for failure in failures]
        return failures[0]._replace(culprit=max(culprits, key=culprits.count))

    def _attempt(self, name: str, step: float) -> ParameterResult:
        """Check one parameter along one random direction."""
        w, gradient = self._arrays[name], self._unmoved.gradient(name)
        layer_index = self._unmoved.place_of(name)
        # Entries with this standard deviation move each of the layer's outputs by about `step`.
        deviation = step / np.sqrt(len(w))
        width = deviation * np.sqrt(12)  # of a uniform distribution with that deviation
        move = (self._random.random(w.shape) - 0.5) * width
        unchanged = self._values[: layer_index + 1]  # the layers' inputs, up to the moved layer's
        ahead = _finish_forward_pass(self._stack_with(self._arrays | {name: w + move}), unchanged)
        behind = _finish_forward_pass(self._stack_with(self._arrays | {name: w - move}), unchanged)

        predicted = np.sum(gradient * move)
        measured = (self._loss(ahead[-1])[0] - self._loss(behind[-1])[0]) / 2
        # Both changes may be near 0 by chance. So the error is relative to at least the usual size
        # of the change, over all random directions.
        usual = deviation * np.sqrt(np.sum(gradient**2))
        scale = np.nanmax([usual, abs(measured), _ROUNDING * (1 + abs(self._mean_loss)), 0])
        error = float(abs(predicted - measured) / scale)
        if error < TOLERANCE:
            return ParameterResult(name, error, True, "")

        # The check has failed, so find the culprit. The change in any later layer's input, times
        # the loss's derivative there, is another estimate of the change of the loss.
        later = list(zip(self._derivatives, ahead, behind, strict=True))[layer_index + 1 :]
        estimates = [predicted, *(np.sum(d * (a - b)) / 2 for d, a, b in later), measured]
        return ParameterResult(name, error, False, self._culprit(estimates, layer_index, scale))

    def _culprit(self, estimates: list[float], first_layer: int, scale: float) -> str:
        """The name of the layer or loss whose derivative is wrong.

        `estimates` all estimate the same change of the loss. The first comes from the gradient of a
        parameter in layer number `first_layer`. The next ones come from the derivative at the
        output of that layer and of each later layer. The last is the measured change.

        So one layer, or the loss, lies between each two neighbouring estimates, and they disagree
        if its derivative is wrong. Backpropagation carries an error to all earlier layers, so the
        last disagreement is the one to blame. `scale` is the size that differences are relative to.
        """
        suspects = [f"the layer {layer}" for layer in self._unmoved.layers[first_layer:]]
        suspects.append(f"the loss {self._network.loss}")
        agrees = abs(np.diff(estimates)) < TOLERANCE * scale / len(estimates)
        return suspects[np.flatnonzero(~agrees)[-1]]


def _finish_forward_pass(stack: Stack, known: list[Array]) -> list[Array]:
    """Complete a forward pass, of which the inputs of the first few layers are `known`.

    Returns the input of every layer, followed by the logits.
    """
    values = list(known)
    for layer in stack.layers[len(known) - 1 :]:
        values.append(forward_through(layer, values[-1].copy()))  # a layer may work in place
    return values
