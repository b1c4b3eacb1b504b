"""The base class of the MLP, the CNN and the RNN, with their training step and their prediction.

A subclass only lists its `layers`. The loop in `epochs.py` repeats the step over the training rows.

Layers do not keep their own weights. A `Stack` is a list of new layers, and its `bind` gives them
their arrays from a dict, by names such as `Dense1.W`. A fitted model stores the same numbers as a
list of matrices, `weights_`.
"""

from dataclasses import dataclass

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.models.estimator import (
    Examples,
    Formula,
    History,
    Learner,
    Monitor,
    Weights,
    numbered,
)
from digitlab.models.exhibits import Curves, Exhibit
from digitlab.models.kernels.vocabulary import Shape, matrix
from digitlab.models.neural.augmentation import warp
from digitlab.models.neural.epochs import TrainableNetwork, TrainingLoop
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.optimizers import OPTIMIZERS, descend
from digitlab.models.neural.stack import Stack
from digitlab.models.neural.training_settings import TrainingSettings
from digitlab.models.weighting import weighted

Arrays = dict[str, Array]  # by their names in a `Stack`


@dataclass(kw_only=True, eq=False)
class Network(TrainingSettings, Learner):
    """A learner that is made of layers, and is trained by backpropagation on minibatches."""

    uses_sample_weight = True

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        """Make the layers that take flattened images of this shape to this many logits."""
        raise NotImplementedError

    def stack(self, shape: Shape, outputs: int) -> Stack:
        return Stack(self.layers(shape, outputs))

    def _step(self, examples: Examples, arrays: Arrays, m: Arrays, v: Arrays) -> Formula:
        """Return the function that learns from one batch: forward, backward, then the update.

        That function takes the images x, the targets y, the step's number t (from 1), the learning
        rates of the weights and of the biases, and any sample weights. It returns the logits.

        It updates three dicts in place. `arrays` holds the layers' arrays. m and v hold the
        optimizer's running means of each gradient and of its square.
        """

        def step(
            x: Array,
            y: Array,
            t: Array,
            rate: Array,
            bias_rate: Array,
            row_weights: Array | None = None,
        ) -> Array:
            stack = self.stack(examples.shape, examples.outputs).bind(arrays, t)
            z = stack.forward(x)
            stack.backward(weighted(LOSSES[self.loss](z, y).derivative, row_weights) / len(x))
            for name, declared in stack.parameters.items():
                w, g = arrays[name], stack.gradient(name)
                decay = 0.0
                if declared.penalised:
                    g = g + self.l2 * w
                    decay = self.weight_decay
                direction = OPTIMIZERS[self.optimizer](g, m[name], v[name], t)
                descend(w, direction, bias_rate if declared.is_bias else rate, decay)
            for name, value in stack.running_state().items():
                arrays[name][:] = value
            return z

        return step

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        """Initialise the weights and the optimizer's running means, and run the training loop."""
        stack = self.stack(examples.shape, examples.outputs)
        arrays = _matrices(stack.first_values(stream(self.seed, "init")))
        zeros = {name: np.zeros(arrays[name].shape, np.float32) for name in stack.parameters}
        m, v = _matrices(zeros), _matrices(zeros)
        network = TrainableNetwork(
            step=self._step(examples, arrays, m, v),
            parameters=[arrays[name] for name in stack.parameters],
            state=[*arrays.values(), *m.values(), *v.values()],
            weights=lambda: stack.to_weights(arrays),
            predictor=lambda weights: self.predictor(weights, examples.shape),
        )
        return TrainingLoop(self, network, examples, monitor).run()

    def _preparation(self, shape: Shape) -> Formula | None:
        return (lambda images: warp(images, shape, deskew=True)) if self.deskew else None

    def _formula(self, weights: Weights, shape: Shape) -> Formula:
        """The forward pass with these fitted weights, as a function from images to logits."""
        outputs = self._outputs_of(weights, shape)
        arrays = _matrices(self.stack(shape, outputs).from_weights(weights))
        return lambda x: self.stack(shape, outputs).bind(arrays).forward(x)

    def _outputs_of(self, weights: Weights, shape: Shape) -> int:
        """The number of logits of the network that these weights belong to.

        The output layer need not be last in `weights`, since arrays such as batch norm's follow it.
        So each matrix's number of columns is tried, until the network's shapes match the weights'.
        """
        shapes = [layer.shape for layer in weights]
        for _, columns in reversed(shapes):
            if self.stack(shape, columns).weight_shapes() == shapes:
                return columns
        raise DigitlabError(
            "the model's weights do not fit its layers, so those have changed since it was "
            "trained. Use the code that trained it, or train it again with `dvc repro`."
        )

    def named_weights(self) -> Arrays:
        """The fitted arrays by name: W1, b1, W2 and so on, then any such as BatchNorm1.gain."""
        shape = self.image_shape_
        stack = self.settings_.stack(shape, self.settings_._outputs_of(self.weights_, shape))
        pairs, others = stack.storage_order()
        matrices, rest = self.weights_[: len(pairs)], self.weights_[len(pairs) :]
        return numbered(matrices) | dict(zip(others, rest, strict=True))

    def outputs_compete(self) -> bool:
        return bool(self.loss != "squared_error")

    def calibrates(self) -> bool:
        return self.calibrate

    def idle_params(self) -> set[str]:
        idle = {"checkpoint_every"}
        if not self.early_stopping:
            idle |= {"validation_fraction", "patience"}
        if not self.distorts:
            idle.add("fade")
        return idle

    def exhibits(self) -> list[Exhibit]:
        return [*self.curves(), *super().exhibits()]

    def curves(self) -> list[Curves]:
        """The learning curves of the loss and the accuracy, with a line for each set of rows."""
        # For each line's title, the prefix of its scores in the history. The rows that early
        # stopping set aside have "validation_", and the task's own validation rows have "watched_".
        prefixes = {"training": "", "early stopping": "validation_", "validation": "watched_"}
        curves = []
        for score in ("loss", "accuracy"):
            lines = {
                title: self.history_[prefix + score]
                for title, prefix in prefixes.items()
                if prefix + score in self.history_
            }
            curves.append(Curves(score, "epoch", lines))
        return curves


def _matrices(arrays: Arrays) -> Arrays:
    """Copy the arrays into matrices that compiled functions can read and change."""
    return {name: matrix(values) for name, values in arrays.items()}
