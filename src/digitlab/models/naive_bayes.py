"""Bernoulli Naive Bayes: within a class, each pixel is on or off independently of the others."""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array
from digitlab.core.settings import Positive, Share
from digitlab.models.estimator import Examples, History, Learner, Monitor, Weights
from digitlab.models.kernels.pixels import Pixels, as_floats, as_pixels
from digitlab.models.kernels.vocabulary import in_turn, matrix


@dataclass(kw_only=True, eq=False)
class NaiveBayes(Learner):
    """Bernoulli Naive Bayes on pixels that are on above `binarize`, with smoothing `alpha`."""

    binarize: Share = 0.5
    alpha: Positive = 1.0
    uses_sample_weight = True

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        sizes = np.bincount(examples.labels, examples.sample_weight)
        on = np.minimum(_count_on(examples).T, sizes)  # a sum of weights may round up
        p = (on + self.alpha) / (sizes + 2 * self.alpha)  # that a pixel is on, by class
        log_on, log_off = np.log(p), np.log((sizes - on + self.alpha) / (sizes + 2 * self.alpha))
        # log P(class) + x log_on + (1 - x) log_off is linear in the pixels x.
        layer = np.vstack([np.log(sizes / sizes.sum()) + log_off.sum(axis=0), log_on - log_off])
        if examples.outputs == 1:
            layer = layer[:, 1:] - layer[:, :1]
        return [layer.astype(np.float32)], {}


def _count_on(examples: Examples) -> Array:
    """(class, pixel): in how many images of the class the pixel is on, each by its weight."""
    counts = matrix(np.zeros((examples.classes, examples.pixels.matrix.shape[1])))

    def add(x: Array, is_of_class: Array) -> None:
        counts[:] = counts + is_of_class.T @ x

    classes = Pixels(np.eye(examples.classes, dtype=np.float32), examples.labels)
    if examples.sample_weight is not None:
        classes = as_pixels(as_floats(classes) * examples.sample_weight[:, None])
    in_turn(add, 64)(examples.pixels, classes)
    return np.array(counts, float)
