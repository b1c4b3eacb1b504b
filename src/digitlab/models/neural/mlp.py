"""The multilayer perceptron."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le, MaxLen

from digitlab.core.files import Array
from digitlab.core.seeds import derive_seed, stream
from digitlab.core.settings import Share
from digitlab.models.estimator import Examples, Weights
from digitlab.models.kernels.vocabulary import Shape
from digitlab.models.neural.activations import ACTIVATIONS
from digitlab.models.neural.layers import Activate, Dense, Dropout, Layer
from digitlab.models.neural.network import Network, random_layer

Units = Annotated[int, Ge(1), Le(10**6)]
CONSTANT_START = 0.01


@dataclass(kw_only=True, eq=False)
class MLP(Network):
    """A fully connected network, with one output for two classes and otherwise one per class.

    After a fit, `weights_` holds a (1 + inputs, units) matrix per layer with the biases in row 0,
    and `history_` the loss, error sum and accuracy of each epoch.
    """

    hidden: Annotated[tuple[Units, ...], MaxLen(100)] = (100,)
    activation: Literal[*ACTIVATIONS] = "relu"  # type: ignore[valid-type]
    dropout: Share = 0.0
    init: Literal["random", "constant"] = "random"

    def layers(self, parameters: list[Array], shape: Shape, t: Array | None = None) -> list[Layer]:
        layers: list[Layer] = [Dense(*parameters[:2])]
        for k in range(2, len(parameters), 2):
            layers.append(Activate(ACTIVATIONS[self.activation]))
            if self.dropout and t is not None:
                layers.append(Dropout(self.dropout, derive_seed(self.seed, "dropout", k), t))
            layers.append(Dense(*parameters[k : k + 2]))
        return layers

    def sizes(self, shape: Shape, outputs: int) -> list[tuple[int, int]]:
        """Each layer's inputs and units."""
        return list(pairwise([shape[0] * shape[1], *self.hidden, outputs]))

    def start(self, examples: Examples) -> Weights:
        """He's variance for a rectifier, and Glorot's for the others."""
        sizes = self.sizes(examples.shape, examples.outputs)
        if self.init == "constant":
            return [np.full((1 + n, units), CONSTANT_START, np.float32) for n, units in sizes]
        random, he = stream(self.seed, "init"), ACTIVATIONS[self.activation].rectifier
        return [random_layer(random, n, units, 2 / (n if he else n + units)) for n, units in sizes]

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        sizes = self.sizes(shape, classes)
        weights = sum(inputs * max(units, 16) for inputs, units in sizes)
        cells = min(self.batch_size, rows) * (classes + sum(inputs for inputs, _ in sizes))
        return 32 * weights + 40 * cells + 12 * rows * classes
