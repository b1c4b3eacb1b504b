"""The multilayer perceptron, the learner of `kind: mlp`.

This file has its settings and says which layers it has. network.py trains it.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from annotated_types import Ge, Le, MaxLen

from digitlab.core.errors import DigitlabError
from digitlab.core.seeds import derive_seed
from digitlab.core.settings import Proportion
from digitlab.models.kernels.memory import LANES
from digitlab.models.kernels.vocabulary import Shape
from digitlab.models.neural.activations import ACTIVATIONS
from digitlab.models.neural.layers import Activate, BatchNorm, Dense, Dropout, Layer
from digitlab.models.neural.network import Network
from digitlab.models.neural.parameters import Init, glorot, he

# For estimating memory. Training holds several float32 values for each weight, activation and
# logit, such as a weight's gradient and the optimizer's running means.
_BYTES_PER_WEIGHT, _BYTES_PER_ACTIVATION, _BYTES_PER_LOGIT = 32, 40, 12

Units = Annotated[int, Ge(1), Le(10**6)]
CONSTANT_START = 0.01  # every weight and bias under `init: constant` (see docs/studies.md)


@dataclass(kw_only=True, eq=False)
class MLP(Network):
    """A fully connected network, with one output for two classes and otherwise one per class.

    After a fit, `weights_` starts with a (1 + inputs, units) matrix for each dense layer, with the
    biases in row 0. `history_` holds the loss, error sum and accuracy of each epoch.
    """

    hidden: Annotated[tuple[Units, ...], MaxLen(100)] = (100,)
    activation: Literal[*ACTIVATIONS] = "relu"  # type: ignore[valid-type]
    batch_norm: bool = False
    dropout: Proportion = 0.0
    init: Literal["random", "constant"] = "random"

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        """New layers, from flattened images of this shape to `outputs` logits."""
        layers: list[Layer] = []
        init = self.initializer(hidden=True)
        inputs = shape[0] * shape[1]
        for number, units in enumerate(self.hidden, 1):
            layers += [Dense(inputs, units, init), *self.activation_layers(units)]
            if self.dropout:
                # Any seed that differs by layer would do. This one reproduces earlier results.
                layers.append(Dropout(self.dropout, derive_seed(self.seed, "dropout", 2 * number)))
            inputs = units
        return [*layers, Dense(inputs, outputs, self.initializer(hidden=False))]

    def activation_layers(self, units: int) -> list[Layer]:
        """The layers that follow each hidden dense layer, and each convolution of a CNN."""
        layers: list[Layer] = []
        if self.batch_norm:
            layers.append(BatchNorm(units))
        return [*layers, Activate(self.activation)]

    def initializer(self, hidden: bool) -> Init:
        """How a layer's weights and biases start. `hidden` is False for the output layer."""
        # Batch norm subtracts the batch's mean, which cancels any bias before it. Such a bias has
        # no effect, and its gradient would be only rounding noise, so it is not trained.
        trains_biases = not (hidden and self.batch_norm)
        if self.init == "constant":
            return Init(CONSTANT_START, CONSTANT_START, trains_biases)
        draw_weights = he if ACTIVATIONS[self.activation].rectifier else glorot
        return Init(draw_weights, 0.0, trains_biases)

    def validated(self) -> Self:
        settings = super().validated()
        if settings.batch_norm and settings.batch_size == 1:
            raise DigitlabError(
                "batch_norm: a batch of one image has no variance. Raise batch_size, to 16 or more."
            )
        return settings

    def memory_needed(self, rows: int, shape: Shape, classes: int) -> float:
        """Roughly how many bytes a fit takes, for the weights, one batch, and all rows' logits."""
        arrays = self.stack(shape, classes).declarations.values()
        shapes = [array.shape for array in arrays if not array.is_bias]
        # Compiled code pads a row to a whole SIMD vector, which has LANES floats.
        weights = sum(inputs * max(units, LANES) for inputs, units in shapes)
        activations = min(self.batch_size, rows) * (classes + sum(inputs for inputs, _ in shapes))
        logits = rows * classes
        return (
            _BYTES_PER_WEIGHT * weights
            + _BYTES_PER_ACTIVATION * activations
            + _BYTES_PER_LOGIT * logits
        )
