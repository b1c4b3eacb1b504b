"""Bernoulli Naive Bayes: within a class, each pixel is lit or not independently of the others.

    p[k, j] = (images of class k with pixel j lit + alpha) / (images of class k + 2 alpha)
    log P(k, x) = log P(k) + sum over j of  x[j] log p[k, j] + (1 - x[j]) log(1 - p[k, j])

That is linear in x, so it is stored and run as one layer.
"""

from dataclasses import dataclass

import numpy as np

from digitlab.core.files import Array
from digitlab.core.settings import Positive, Share
from digitlab.models.estimator import Examples, History, Learner, Monitor, Weights
from digitlab.models.kernels.jit import kernel
from digitlab.models.kernels.lanes import NARROW, load, store
from digitlab.models.kernels.pixels import START, Pixels, read_image
from digitlab.models.kernels.products import aligned_zeros, round_up


@dataclass(kw_only=True, eq=False)
class NaiveBayes(Learner):
    """Bernoulli Naive Bayes on pixels that are lit above `binarize`, with smoothing `alpha`."""

    binarize: Share = 0.5
    alpha: Positive = 1.0

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        pixels = examples.shape[0] * examples.shape[1]
        sums = aligned_zeros(examples.classes + 1, START + round_up(pixels, NARROW))
        _sum_by_class(examples.pixels, examples.labels, sums[:-1], sums[-1:])
        lit, sizes = sums[:-1, START : START + pixels].T, np.bincount(examples.labels)

        log_on = np.log((lit.astype(float) + self.alpha) / (sizes + 2 * self.alpha))
        log_off = np.log((sizes - lit + self.alpha) / (sizes + 2 * self.alpha))
        layer = np.vstack([np.log(sizes / sizes.sum()) + log_off.sum(axis=0), log_on - log_off])
        if examples.outputs == 1:
            layer = layer[:, 1:] - layer[:, :1]
        return [layer.astype(np.float32)], {}


@kernel
def _sum_by_class(pixels: Pixels, labels: Array, sums: Array, image: Array) -> None:
    for i, k in enumerate(labels):
        read_image(pixels, i, image, 0)
        for j in range(START, sums.shape[1], NARROW):
            store(sums, k, j, load(sums, k, j, NARROW) + load(image, 0, j, NARROW))
