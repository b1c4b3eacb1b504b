"""`Examples`, the labelled images that a learner is fitted on.

`Learner.fit` in `estimator.py` makes them from the user's X and y, and passes them to `_learn`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from digitlab.core.files import Array
from digitlab.models.calibration import TrainingSample
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import Shape


@dataclass(frozen=True)
class Examples:
    """The labelled images that `Learner._learn` is given, checked and scaled to 0..1."""

    pixels: Pixels  # the images, without a copy
    labels: Array  # 0 .. classes - 1
    classes: int  # the number of classes
    shape: Shape  # the height and width of an image
    sample_weight: Array | None = None  # includes the class weights. None means all are 1
    watched: "Examples | None" = None  # held-out rows to score after each epoch

    @cached_property
    def images(self) -> Array:
        """A copy of the images, as (n, height, width) floats of 0..1."""
        return as_floats(self.pixels).reshape(-1, *self.shape)

    @property
    def outputs(self) -> int:
        """The number of logits. There is one for each class, except that two classes share one."""
        return 1 if self.classes == 2 else self.classes

    def subset(self, rows: Array) -> "Examples":
        """Some of the examples. `rows` is an array of their positions, or a boolean mask."""
        pixels, labels = take(self.pixels, rows), self.labels[rows]
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        return replace(self, pixels=pixels, labels=labels, sample_weight=weights)

    def sample(self) -> TrainingSample:
        """A fixed sample of the rows, on which the finished model is calibrated and scored."""
        return TrainingSample.of(self.pixels.rows, self.labels, self.sample_weight)

    def targets(self, smoothing: float = 0) -> Pixels:
        """The one-hot targets, (n, outputs). Two classes have one column, for the second class.

        With label smoothing, the fraction `smoothing` of each target is spread over all the
        classes. The result is a `Pixels`, which picks a row of the table `by_class` for each label.
        """
        by_class = (1 - smoothing) * np.eye(self.classes) + smoothing / self.classes
        return Pixels(by_class[:, -self.outputs :].astype(np.float32), self.labels)

    def with_watched(self, rows: Array, labels: Array) -> "Examples":
        """A copy of these examples, with held-out rows that are to be scored after each epoch.

        `rows` index the same X as the training rows, and `labels` are their class indices. If the
        training rows have weights, each held-out row gets the mean weight of its class. The
        held-out loss can then be compared with the training loss.
        """
        weights = None
        if self.sample_weight is not None:
            total_by_class = np.bincount(self.labels, self.sample_weight)
            weights = (total_by_class / np.bincount(self.labels))[labels]
        pixels = self.pixels._replace(rows=rows)
        return replace(self, watched=Examples(pixels, labels, self.classes, self.shape, weights))
