"""The multilayer perceptron. `backprop` has its mathematics and `neural` its training loop."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le, MaxLen

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models import backprop
from digitlab.models.activations import ACTIVATIONS
from digitlab.models.estimator import Examples, Logits, Weights
from digitlab.models.kernels.pixels import Pixels, mostly_blank
from digitlab.models.kernels.products import aligned_zeros
from digitlab.models.kernels.team import team_size, together
from digitlab.models.losses import Loss
from digitlab.models.network import Backward, Batch, network_of, new_backward, new_batch, unpack
from digitlab.models.neural import NeuralLearner, Trainer, random_layer
from digitlab.models.optimizers import SGD, Plan
from digitlab.models.predictor import Predictor

Units = Annotated[int, Ge(1), Le(10**6)]
CONSTANT_START = 0.01


@dataclass(kw_only=True, eq=False)
class MLP(NeuralLearner):
    """A fully connected network, with one output for two classes and otherwise one per class.

    hidden: the number of units in each hidden layer.
    init: `random` is scaled to the layer (He for relu, else Glorot); `constant` is 0.01 everywhere.

    After a fit, `weights_` holds a (1 + inputs, units) matrix per layer with the biases in row 0,
    and `history_` the loss, error sum and accuracy of each epoch.
    """

    hidden: Annotated[tuple[Units, ...], MaxLen(100)] = (100,)
    activation: Literal["relu", "sigmoid", "tanh"] = "relu"
    init: Literal["random", "constant"] = "random"

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        sizes = [shape[0] * shape[1], *self.hidden, classes]
        packed = (len(sizes) - 1) * max(sizes[:-1]) * max(sizes[1:])
        return 24 * packed + 16 * min(self.batch_size, rows) * (sizes[0] + len(sizes) * max(sizes))

    def _network(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        return Predictor(weights, ACTIVATIONS[self.activation])

    def _trainer(self, examples: Examples, batch_size: int) -> Trainer:
        random, layers = stream(self.seed, "init"), []
        sizes = [examples.shape[0] * examples.shape[1], *self.hidden, examples.outputs]
        for inputs, units in pairwise(sizes):
            if self.init == "constant":
                layers.append(np.full((1 + inputs, units), CONSTANT_START, np.float32))
            else:
                variance = 2 / inputs if self.activation == "relu" else 2 / (inputs + units)
                layers.append(random_layer(random, inputs, units, variance))
        return _Backpropagation(layers, ACTIVATIONS[self.activation])


class _Backpropagation:
    def __init__(self, layers: Weights, activation: int) -> None:
        self._network = network_of(layers, activation)
        self._size = sum(layer.size for layer in layers)
        weights = self._network.weights
        self.state = {name: aligned_zeros(*weights.shape) for name in ("means", "squares")}
        self.state["weights"] = weights
        self._rooms: dict[tuple[int, bool], tuple[Batch, Backward]] = {}

    def train(self, pixels: Pixels, labels: Array, loss: Loss, plan: Plan, tallies: Array) -> None:
        per_weight = plan.batch_size + (0 if plan.optimizer == SGD else 16)
        team, sparse = team_size(self._size * per_weight, 1e6), mostly_blank(pixels)
        if (team, sparse) not in self._rooms:
            batch = new_batch(self._network, plan.batch_size, team, sparse)
            back = new_backward(self._network, batch, self.state["means"], self.state["squares"])
            self._rooms = {(team, sparse): (batch, back)}
        batch, back = self._rooms[team, sparse]
        arguments = self._network, batch, back, pixels, labels, loss, plan, tallies
        together(team, backprop.train, *arguments)

    def weights(self) -> Weights:
        return unpack(self._network.weights, self._network.sizes)
