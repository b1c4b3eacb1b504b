"""What the networks share: their settings, and one step of training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.files import Array
from digitlab.core.settings import Count, NonNegative, Positive, Seed, Share
from digitlab.models.estimator import Examples, Formula, History, Learner, Monitor, Weights
from digitlab.models.exhibits import Curves, Exhibit
from digitlab.models.kernels.vocabulary import Shape, matrix
from digitlab.models.neural.augmentation import warp
from digitlab.models.neural.epochs import Training
from digitlab.models.neural.layers import Layer, backward, forward
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.optimizers import OPTIMIZERS, descend

Strength = Annotated[float, Ge(0), Le(10)]


@dataclass(kw_only=True, eq=False)
class Network(Learner):
    """docs/params.md explains each setting."""

    loss: Literal[*LOSSES] = "cross_entropy"  # type: ignore[valid-type]
    label_smoothing: Share = 0.0
    optimizer: Literal[*OPTIMIZERS] = "adam"  # type: ignore[valid-type]
    batch_size: Count = 128
    learning_rate: Positive = 0.004
    bias_rate: Positive | None = None
    schedule: Literal["one_cycle", "constant", "inverse_sqrt"] = "one_cycle"
    l2: NonNegative = 0.0
    weight_decay: NonNegative = 0.0
    epochs: Count = 20
    shuffle: bool = True
    error_bound: NonNegative = 0.0
    early_stopping: bool = False
    validation_fraction: Annotated[float, Gt(0), Lt(1)] = 0.1
    patience: Count = 10
    deskew: bool = False
    affine: Strength = 0.0
    elastic: Strength = 0.0
    fade: Annotated[float, Ge(0), Le(1)] = 0.0
    checkpoint_every: Count = 10
    seed: Seed = 0

    def start(self, examples: Examples) -> Weights:
        raise NotImplementedError

    def layers(self, parameters: list[Array], shape: Shape, t: Array | None = None) -> list[Layer]:
        """`parameters` are weights and biases in turn. In training, t is the step's number."""
        raise NotImplementedError

    def step_for(
        self, parameters: list[Array], m: list[Array], v: list[Array], shape: Shape
    ) -> Callable[..., Array]:
        def step(x: Array, y: Array, t: Array, rate: Array, bias_rate: Array) -> Array:
            layers = self.layers(parameters, shape, t)
            z = forward(layers, x)
            gradients = backward(layers, LOSSES[self.loss](z, y).slope / len(x))
            direction = OPTIMIZERS[self.optimizer]
            for k, (w, g) in enumerate(zip(parameters, gradients, strict=True)):
                if k % 2:  # weights and biases take turns. A bias is not penalised
                    descend(w, direction(g, m[k], v[k], t), bias_rate, 0)
                else:
                    descend(w, direction(g + self.l2 * w, m[k], v[k], t), rate, self.weight_decay)
            return z

        return step

    def parameters_of(self, weights: Weights) -> list[Array]:
        return [matrix(part) for layer in weights for part in (layer[1:], layer[:1])]

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        return Training(self, examples, monitor).run()

    def _preparation(self, shape: Shape) -> Formula | None:
        return (lambda images: warp(images, shape, deskew=True)) if self.deskew else None

    def _formula(self, weights: Weights, shape: Shape) -> Formula:
        parameters = self.parameters_of(weights)
        return lambda x: forward(self.layers(parameters, shape), x)

    def outputs_compete(self) -> bool:
        return bool(self.loss != "squared_error")

    def idle_params(self) -> set[str]:
        stopping = set() if self.early_stopping else {"validation_fraction", "patience"}
        return {"checkpoint_every", *stopping, *([] if self.affine or self.elastic else ["fade"])}

    def exhibits(self) -> list[Exhibit]:
        return [*self.curves(), *super().exhibits()]

    def curves(self) -> list[Curves]:
        starts = {"training": "", "early stopping": "validation_", "validation": "watched_"}
        rows = {name: start for name, start in starts.items() if f"{start}loss" in self.history_}
        return [
            Curves(key, "epoch", {name: self.history_[start + key] for name, start in rows.items()})
            for key in ("loss", "accuracy")
        ]


def random_layer(random: np.random.Generator, inputs: int, outputs: int, variance: float) -> Array:
    """Uniform weights of this variance, under a row of zero biases."""
    layer = np.zeros((1 + inputs, outputs), np.float32)
    layer[1:] = (random.random((inputs, outputs), np.float32) - 0.5) * float(np.sqrt(12 * variance))
    return layer
