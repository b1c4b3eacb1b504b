"""The train stage's check of a network's backpropagation, made once for a model."""

from collections.abc import Sequence

import numpy as np

from digitlab.models.estimator import Examples
from digitlab.models.inputs import InputSpec
from digitlab.models.neural.gradient_check import GradientCheck, a_few
from digitlab.models.neural.network import Network
from digitlab.training.job import Data, Job


def gradient_warnings(job: Job, data: Data, classes: Sequence[object]) -> list[str]:
    """A warning for each wrong derivative. It is stored, so it quotes no computed number."""
    if not isinstance(job.model, Network):
        return []
    rows = job.fitted[a_few(len(job.fitted))]
    spec, pixels = InputSpec.of(data.images[rows], None)
    labels = np.searchsorted(np.array(classes), data.labels[rows])
    check = GradientCheck(job.model, Examples(pixels, labels, len(classes), spec.shape))
    culprits = dict.fromkeys(result.culprit for result in check.results() if not result.ok)
    return [
        f"the derivative in {culprit} does not match finite differences, so training does not "
        "follow the gradient. digitlab.check_gradients shows the error for each parameter."
        for culprit in culprits
    ]
