"""The recurrent network: a `gru` over an image's rows, then an output layer on its last state."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.core.settings import Count, Positive
from digitlab.models.estimator import Examples, Weights
from digitlab.models.kernels.vocabulary import Shape
from digitlab.models.neural.gru import GRU
from digitlab.models.neural.layers import Dense, Layer
from digitlab.models.neural.network import Network, random_layer


@dataclass(kw_only=True, eq=False)
class RNN(Network):
    """A gated recurrent network with a state of `hidden` units.

    After a fit, `weights_` is [W, U, output layer], each with its biases in row 0.
    """

    hidden: Annotated[int, Ge(1), Le(10**5)] = 64
    learning_rate: Positive = 0.01
    epochs: Count = 10

    def layers(self, parameters: list[Array], shape: Shape, t: Array | None = None) -> list[Layer]:
        return [GRU(*parameters[:4]), Dense(*parameters[4:])]

    def start(self, examples: Examples) -> Weights:
        random, units = stream(self.seed, "init"), self.hidden
        sizes = (examples.shape[1], 3 * units), (units, 3 * units), (units, examples.outputs)
        layers = [random_layer(random, *size, 1 / (3 * units)) for size in sizes]
        layers[0][0, units : 2 * units] = 1  # the update gate starts out keeping the state
        return layers

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        tape = min(self.batch_size, rows) * shape[0] * (7 * self.hidden + shape[1])
        return 8 * tape + 144 * self.hidden * (self.hidden + shape[1])
