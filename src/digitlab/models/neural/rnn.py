"""The recurrent network, the learner of `kind: rnn`.

A GRU (see gru.py) reads an image's rows, and a dense output layer reads its last state.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from annotated_types import Ge, Le

from digitlab.core.settings import Count, Positive
from digitlab.models.kernels.vocabulary import Shape
from digitlab.models.neural.gru import GRU
from digitlab.models.neural.layers import Dense, Layer
from digitlab.models.neural.network import Network
from digitlab.models.neural.parameters import Init, random_uniform


@dataclass(kw_only=True, eq=False)
class RNN(Network):
    """A gated recurrent network with a state of `hidden` units.

    After a fit, `weights_` is [W, U, output layer], each with its biases in row 0.
    """

    hidden: Annotated[int, Ge(1), Le(10**5)] = 64
    learning_rate: Positive = 0.01
    epochs: Count = 10

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        start = partial(random_uniform, variance=1 / (3 * self.hidden))
        return [GRU(shape[1], self.hidden, start), Dense(self.hidden, outputs, Init(start))]

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        height, width = shape
        saved_for_backward = min(self.batch_size, rows) * height * (7 * self.hidden + width)
        return 8 * saved_for_backward + 144 * self.hidden * (self.hidden + width)
