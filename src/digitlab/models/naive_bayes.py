"""Bernoulli Naive Bayes, the learner of `kind: naive_bayes`.

It assumes that, within a class, each pixel is on or off independently of the others.
"""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array
from digitlab.core.settings import Positive, Proportion
from digitlab.models.estimator import Examples, History, Learner, Monitor, Weights
from digitlab.models.kernels.pixels import Pixels, as_floats, as_pixels
from digitlab.models.kernels.vocabulary import in_turn, matrix

_BATCH_SIZE = 64


@dataclass(kw_only=True, eq=False)
class NaiveBayes(Learner):
    """Bernoulli Naive Bayes on pixels that are on above `binarize`, with smoothing `alpha`."""

    binarize: Proportion = 0.5
    alpha: Positive = 1.0
    uses_sample_weight = True

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        """Estimate how often each pixel is on in each class, and return that as one linear layer.

        The layer's logits are log P(class) + log P(image | class). The history is empty.
        """
        sizes = np.bincount(examples.labels, examples.sample_weight)  # of the classes
        on = np.minimum(_count_on(examples).T, sizes)  # rounding must not make `off` negative
        off = sizes - on
        log_prior = np.log(sizes / sizes.sum())
        log_on = np.log((on + self.alpha) / (sizes + 2 * self.alpha))  # (pixel, class)
        log_off = np.log((off + self.alpha) / (sizes + 2 * self.alpha))
        # log_prior + x log_on + (1 - x) log_off is linear in the pixels x.
        layer = np.vstack([log_prior + log_off.sum(axis=0), log_on - log_off])
        if examples.outputs == 1:  # two classes share one logit
            layer = layer[:, 1:] - layer[:, :1]
        return [layer.astype(np.float32)], {}


def _count_on(examples: Examples) -> Array:
    """A (class, pixel) array that counts the images of each class in which each pixel is on.

    If the images have sample weights, each image counts as much as its weight.
    """
    # A `matrix` is an array that compiled code may update in place.
    counts = matrix(np.zeros((examples.classes, examples.pixels.matrix.shape[1])))

    def add_batch(x: Array, one_hot: Array) -> None:
        counts[:] = counts + one_hot.T @ x

    # `Pixels` picks rows of any array without a copy. Here each label picks its one-hot row.
    one_hot = Pixels(np.eye(examples.classes, dtype=np.float32), examples.labels)
    if examples.sample_weight is not None:
        one_hot = as_pixels(as_floats(one_hot) * examples.sample_weight[:, None])
    add_all_batches = in_turn(add_batch, _BATCH_SIZE)  # compiles a loop over the batches
    add_all_batches(examples.pixels, one_hot)
    return np.array(counts, float)
