"""The train stage's gradient check, which warns if a network's backpropagation is wrong.

It runs once for each model. The check itself is in models/neural/gradient_check.py.
"""

from collections.abc import Sequence

import numpy as np

from digitlab.models.estimator import Examples
from digitlab.models.inputs import InputSpec
from digitlab.models.neural.gradient_check import GradientCheck, rows_to_check
from digitlab.models.neural.network import Network
from digitlab.training.job import Data, Job


def gradient_warnings(job: Job, data: Data, classes: Sequence[object]) -> list[str]:
    """A warning for each layer or loss of the job's network whose derivative is wrong.

    The warnings do not say how large the error is. They are stored with the results, which must be
    the same on every machine, and that number depends on rounding.
    """
    if not isinstance(job.model, Network):
        return []
    rows = job.training_rows[rows_to_check(len(job.training_rows))]
    spec, pixels = InputSpec.of(data.images[rows], None)
    labels = np.searchsorted(np.array(classes), data.labels[rows])
    check = GradientCheck(job.model, Examples(pixels, labels, len(classes), spec.shape))
    culprits = dict.fromkeys(result.culprit for result in check.results() if not result.ok)
    return [
        f"the derivative in {culprit} does not match finite differences, so training does not "
        "follow the gradient. digitlab.check_gradients shows the error for each parameter."
        for culprit in culprits
    ]
