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

# For estimating memory. Training holds several float32 values for each weight, such as its gradient
# and the optimizer's running means.
_BYTES_PER_SAVED_VALUE, _BYTES_PER_WEIGHT = 8, 48


@dataclass(kw_only=True, eq=False)
class RNN(Network):
    """A gated recurrent network with a state of `hidden` units.

    After a fit, `weights_` is [W, U, output layer], each with its biases in row 0.
    """

    hidden: Annotated[int, Ge(1), Le(10**5)] = 64
    learning_rate: Positive = 0.01
    epochs: Count = 10

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        # All weights start uniform between -1 / sqrt(hidden) and 1 / sqrt(hidden).
        start = partial(random_uniform, variance=1 / (3 * self.hidden))
        return [GRU(shape[1], self.hidden, start), Dense(self.hidden, outputs, Init(start))]

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        """Roughly how many bytes a fit takes, for a batch's saved values and the GRU's weights."""
        height, width = shape
        values_per_image_row = 7 * self.hidden + width  # the state, the gates and the pixels
        saved_for_backward = min(self.batch_size, rows) * height * values_per_image_row
        weights = 3 * self.hidden * (self.hidden + width)  # of two gates and the candidate
        return _BYTES_PER_SAVED_VALUE * saved_for_backward + _BYTES_PER_WEIGHT * weights
