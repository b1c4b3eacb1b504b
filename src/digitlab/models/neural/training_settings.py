"""The training settings that the MLP, the CNN and the RNN share. docs/params.md explains each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

from digitlab.core.settings import Count, NonNegative, Positive, Proportion, Seed
from digitlab.models.neural.losses import LOSSES
from digitlab.models.neural.optimizers import OPTIMIZERS, SCHEDULES

Strength = Annotated[float, Ge(0), Le(10)]


@dataclass(kw_only=True, eq=False)
class TrainingSettings:
    """How a network is trained: its loss, optimizer, stopping rules and data augmentation."""

    loss: Literal[*LOSSES] = "cross_entropy"  # type: ignore[valid-type]
    label_smoothing: Proportion = 0.0
    optimizer: Literal[*OPTIMIZERS] = "adam"  # type: ignore[valid-type]
    batch_size: Count = 128
    learning_rate: Positive = 0.004
    bias_rate: Positive | None = None
    schedule: Literal[*SCHEDULES] = "one_cycle"  # type: ignore[valid-type]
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
    calibrate: bool = True
    checkpoint_every: Count = 10
    seed: Seed = 0

    @property
    def distorts(self) -> bool:
        """Whether the training images get random distortions."""
        return bool(self.affine or self.elastic)
