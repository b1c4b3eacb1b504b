"""What the MLP, the CNN and the RNN share: one step of training, and prediction.

A subclass only lists its `layers`. `epochs` repeats the step over the training rows.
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
from digitlab.models.neural.epochs import Trainee, Training
from digitlab.models.neural.layers import Layer
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.optimizers import OPTIMIZERS, descend
from digitlab.models.neural.stack import Stack
from digitlab.models.neural.training_settings import TrainingSettings
from digitlab.models.weighting import weighted

Arrays = dict[str, Array]  # by their names in a `Stack`


@dataclass(kw_only=True, eq=False)
class Network(TrainingSettings, Learner):
    uses_sample_weight = True

    def layers(self, shape: Shape, outputs: int) -> list[Layer]:
        """New layers, from unrolled images of this shape to so many logits."""
        raise NotImplementedError

    def stack(self, shape: Shape, outputs: int) -> Stack:
        return Stack(self.layers(shape, outputs))

    def _step(self, examples: Examples, arrays: Arrays, m: Arrays, v: Arrays) -> Formula:
        """The function that learns from one batch. m and v are the optimizer's running means."""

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
                w, g, decay = arrays[name], stack.gradient(name), 0.0
                if declared.penalised:
                    g, decay = g + self.l2 * w, self.weight_decay
                direction = OPTIMIZERS[self.optimizer](g, m[name], v[name], t)
                descend(w, direction, bias_rate if declared.is_bias else rate, decay)
            for name, value in stack.running_state().items():
                arrays[name][:] = value
            return z

        return step

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        stack = self.stack(examples.shape, examples.outputs)
        arrays = _matrices(stack.first_values(stream(self.seed, "init")))
        zeros = {name: np.zeros(each.shape, np.float32) for name, each in stack.parameters.items()}
        m, v = _matrices(zeros), _matrices(zeros)
        trainee = Trainee(
            step=self._step(examples, arrays, m, v),
            parameters=[arrays[name] for name in stack.parameters],
            state=[*arrays.values(), *m.values(), *v.values()],
            weights=lambda: stack.to_weights(arrays),
            predictor=lambda weights: self.predictor(weights, examples.shape),
        )
        return Training(self, trainee, examples, monitor).run()

    def _preparation(self, shape: Shape) -> Formula | None:
        return (lambda images: warp(images, shape, deskew=True)) if self.deskew else None

    def _formula(self, weights: Weights, shape: Shape) -> Formula:
        outputs = self._outputs_of(weights, shape)
        arrays = _matrices(self.stack(shape, outputs).from_weights(weights))
        return lambda x: self.stack(shape, outputs).bind(arrays).forward(x)

    def _outputs_of(self, weights: Weights, shape: Shape) -> int:
        """The number of outputs with which the layers have these weights."""
        shapes = [each.shape for each in weights]
        for _, columns in reversed(shapes):
            if self.stack(shape, columns).weight_shapes() == shapes:
                return columns
        raise DigitlabError(
            "the model's weights do not fit its layers, so those have changed since it was "
            "trained. Use the code that trained it, or train it again with `dvc repro`."
        )

    def named_weights(self) -> Arrays:
        shape = self.image_shape_
        stack = self.settings_.stack(shape, self.settings_._outputs_of(self.weights_, shape))
        pairs, others = stack.layout()
        matrices, rest = self.weights_[: len(pairs)], self.weights_[len(pairs) :]
        return numbered(matrices) | dict(zip(others, rest, strict=True))

    def outputs_compete(self) -> bool:
        return bool(self.loss != "squared_error")

    def calibrates(self) -> bool:
        return self.calibrate

    def idle_params(self) -> set[str]:
        stopping = set() if self.early_stopping else {"validation_fraction", "patience"}
        return {"checkpoint_every", *stopping, *([] if self.distorts else ["fade"])}

    def exhibits(self) -> list[Exhibit]:
        return [*self.curves(), *super().exhibits()]

    def curves(self) -> list[Curves]:
        starts = {"training": "", "early stopping": "validation_", "validation": "watched_"}
        rows = {name: start for name, start in starts.items() if f"{start}loss" in self.history_}
        return [
            Curves(key, "epoch", {name: self.history_[start + key] for name, start in rows.items()})
            for key in ("loss", "accuracy")
        ]


def _matrices(arrays: Arrays) -> Arrays:
    """Copies that compiled functions can read and change."""
    return {name: matrix(values) for name, values in arrays.items()}
