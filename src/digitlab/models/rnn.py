"""The recurrent network: a `gru` over an image's rows, then an output layer on its last state."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.core.settings import Count, Positive
from digitlab.models import gru
from digitlab.models.estimator import Examples, Logits, Weights
from digitlab.models.kernels.lanes import NARROW
from digitlab.models.kernels.pixels import START, Pixels, as_floats, take
from digitlab.models.kernels.products import aligned_zeros, matmul, round_up
from digitlab.models.kernels.team import team_size, together
from digitlab.models.losses import Loss, tally_of
from digitlab.models.neural import NeuralLearner, Trainer, random_layer
from digitlab.models.optimizers import Plan, descend_matrix

_PREDICTED_AT_ONCE = 120


@dataclass(kw_only=True, eq=False)
class RNN(NeuralLearner):
    """A gated recurrent network with a state of `hidden` units.

    After a fit, `weights_` is [W, U, output layer], each with its biases in row 0.
    """

    hidden: Annotated[int, Ge(1), Le(10**5)] = 64
    learning_rate: Positive = 0.01
    epochs: Count = 10

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        tape = min(self.batch_size, rows) * shape[0] * (7 * self.hidden + shape[1])
        return 8 * tape + 72 * self.hidden * (self.hidden + shape[1])

    def _network(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        return partial(_logits, weights, shape)

    def _trainer(self, examples: Examples, batch_size: int) -> Trainer:
        random, units, width = stream(self.seed, "init"), self.hidden, examples.shape[1]
        layers = [
            random_layer(random, inputs, outputs, 1 / (3 * units))
            for inputs, outputs in [
                (width, 3 * units),
                (units, 3 * units),
                (units, examples.outputs),
            ]
        ]
        layers[0][0, units : 2 * units] = 1  # the update gate starts out keeping the state
        return _Unrolled(layers, examples.shape)


def _logits(weights: Weights, shape: tuple[int, int], pixels: Pixels) -> Array:
    network, starts = _Unrolled(weights, shape), range(0, len(pixels.rows), _PREDICTED_AT_ONCE)
    parts = (take(pixels, slice(at, at + _PREDICTED_AT_ONCE)) for at in starts)
    return np.concatenate([network.forward(part) for part in parts])


class _Unrolled:
    """The network, its layers filled up with idle units to a multiple of 16."""

    def __init__(self, layers: Weights, shape: tuple[int, int]) -> None:
        units, outputs = len(layers[1]) - 1, layers[2].shape[1]
        self._shape, self._units, self._outputs = shape, round_up(units, NARROW), outputs
        gates = (np.arange(3)[:, None] * self._units + np.arange(units)).ravel()
        self._used = [
            (slice(len(layer)), columns)
            for layer, columns in zip(layers, [gates, gates, np.arange(outputs)], strict=True)
        ]
        sizes = {
            "w": (1 + shape[1], 3 * self._units),
            "u": (1 + self._units, 3 * self._units),
            "v": (1 + self._units, round_up(outputs, NARROW)),
        }
        # For each layer: the weights, then the optimizer's means and squares.
        self.state = {name: aligned_zeros(3, *size) for name, size in sizes.items()}
        self._layers = [arrays[0] for arrays in self.state.values()]
        for padded, used, layer in zip(self._layers, self._used, layers, strict=True):
            padded[used] = layer
        self._tape = gru.new_tape(0, shape, self._units)

    def weights(self) -> Weights:
        pairs = zip(self._layers, self._used, strict=True)
        return [np.ascontiguousarray(layer[used]) for layer, used in pairs]

    def forward(self, pixels: Pixels) -> Array:
        w, u, v = self._layers
        if self._tape.rows.shape[1] != len(pixels.rows):
            self._tape = gru.new_tape(len(pixels.rows), self._shape, self._units)
        self._tape.rows[..., 1:] = as_floats(pixels).reshape(-1, *self._shape).swapaxes(0, 1)
        together(self._team(), gru.forward, self._tape, w, u)
        return matmul(self._tape.states[-1, :, START - 1 :], v)[:, : self._outputs]

    def train(self, pixels: Pixels, labels: Array, loss: Loss, plan: Plan, tallies: Array) -> None:
        for index in range(len(plan.rates)):
            batch = slice(index * plan.batch_size, (index + 1) * plan.batch_size)
            tallies[batch], deltas = tally_of(
                loss, self.forward(take(pixels, batch)), labels[batch]
            )
            for gradient, state in zip(self._gradients(deltas), self.state.values(), strict=True):
                descend_matrix(plan, index, len(deltas), gradient, *state)

    def _gradients(self, deltas: Array) -> Weights:
        """Of W, U and the output layer, summed over the batch that `forward` last saw."""
        tape, (_, u, v) = self._tape, self._layers
        deltas = np.pad(deltas, ((0, 0), (0, v.shape[1] - self._outputs)))
        tape.errors[0], tape.errors[1] = matmul(deltas, v[1:].T), 0
        together(self._team(), gru.backward, tape, np.ascontiguousarray(u[1:].T))

        def summed(inputs: Array, errors: Array) -> Array:
            flat = (array.reshape(-1, array.shape[-1]) for array in (inputs, errors))
            return matmul(next(flat), next(flat), transposed=True)

        return [
            summed(tape.rows, tape.from_row),
            summed(tape.states[:-1], tape.from_state)[START - 1 :],
            summed(tape.states[-1], deltas)[START - 1 :],
        ]

    def _team(self) -> int:
        return team_size(self._tape.from_state.size * self._units, 1e7)
