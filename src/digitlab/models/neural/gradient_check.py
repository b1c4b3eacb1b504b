"""Checking backpropagation against finite differences, as plain NumPy in float64.

Each parameter is moved a tiny step forth and back along a random direction. Its gradient predicts
how much the loss changes, and the two losses show how much it did. One direction tests all the
parameter's entries at once, so the check costs two forward passes for each parameter.
"""

from statistics import mode
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.committee import Committee
from digitlab.models.estimator import Examples
from digitlab.models.kernels.pixels import as_floats
from digitlab.models.neural.losses import LOSSES, Loss
from digitlab.models.neural.network import Arrays, Network
from digitlab.models.neural.stack import Stack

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


class ForwardPass(NamedTuple):
    stack: Stack
    values: list[Array]  # what each layer was given, and then the logits
    loss: Loss

    @property
    def mean_loss(self) -> float:
        return float(self.loss.value.sum()) / len(self.values[0])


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

        self._base = self._forward(self._arrays, [x])
        # Backpropagation's derivative of the mean loss by each of `values`.
        self._derivatives = [self._base.loss.derivative / len(x)]
        for layer in reversed(self._base.stack.layers):
            self._derivatives.insert(0, layer.backward(self._derivatives[0].copy()))
        self._base.stack.refuse_undeclared_arrays()

    def _weights_to_check_at(self) -> Arrays:
        """The start, with noise: a gain of exactly 1, or a bias of 0, would hide a mistake."""
        stack = self._stack()
        arrays = {name: a.astype(float) for name, a in stack.first_values(self._random).items()}
        for name in stack.parameters:
            arrays[name] += self._direction(arrays[name].shape) / 4
        return arrays

    def _stack(self) -> Stack:
        return self._network.stack(self._examples.shape, self._examples.outputs)

    def _direction(self, shape: tuple[int, ...]) -> Array:
        """Random entries, of a size that moves each of a layer's outputs by about 1."""
        return (self._random.random(shape) - 0.5) * np.sqrt(12 / shape[0])

    def _forward(self, arrays: Arrays, known: list[Array]) -> ForwardPass:
        """Go on from the first few `values`. It is always step 1, which holds dropout fixed."""
        stack, values = self._stack(), list(known)
        state = {name: a.copy() for name, a in arrays.items() if name not in stack.parameters}
        stack.bind(arrays | state, t=np.array(1.0))
        for layer in stack.layers[len(known) - 1 :]:
            values.append(layer.forward(values[-1].copy()))  # it may work in place
        return ForwardPass(stack, values, LOSSES[self._network.loss](values[-1], self._y))

    @np.errstate(all="ignore")
    def results(self) -> list[ParameterResult]:
        return [self._result(name) for name in self._base.stack.parameters]

    def _result(self, name: str) -> ParameterResult:
        failures = []
        for step in _STEPS:
            if (result := self._attempt(name, step)).ok:
                return result
            failures.append(result)
        # A kink may have spoiled one attempt too, and have drawn the blame there.
        return failures[0]._replace(culprit=mode(each.culprit for each in failures))

    def _attempt(self, name: str, step: float) -> ParameterResult:
        stack, w = self._base.stack, self._arrays[name]
        first, gradient = stack.place_of(name), stack.gradient(name)
        move, known = step * self._direction(w.shape), self._base.values[: first + 1]
        ahead = self._forward(self._arrays | {name: w + move}, known)
        behind = self._forward(self._arrays | {name: w - move}, known)

        predicted = np.sum(gradient * move)
        measured = (ahead.mean_loss - behind.mean_loss) / 2
        # By chance both may be near 0, so the error is relative to the usual size of such a change.
        usual = step * np.sqrt(np.sum(gradient**2) / len(w))
        size = np.nanmax([usual, abs(measured), _ROUNDING * (1 + abs(self._base.mean_loss))])
        error = float(abs(predicted - measured) / size)
        if error < TOLERANCE:
            return ParameterResult(name, error, True, "")

        # The change of each later value, times the derivative by it, predicts the same change of
        # the loss. The mistake lies where one prediction departs from the next.
        later = zip(self._derivatives, ahead.values, behind.values, strict=True)
        by_values = [np.sum(d * (a - b)) / 2 for d, a, b in list(later)[first + 1 :]]
        departures = abs(np.diff([predicted, *by_values, measured]))
        suspects = [f"the layer {layer}" for layer in stack.layers[first:]]
        suspects.append(f"the loss {self._network.loss}")
        # Of several, the one nearest the loss spoils all before it.
        wrong = np.flatnonzero(~(departures < TOLERANCE * size / len(departures)))
        return ParameterResult(name, error, False, suspects[wrong[-1]])
