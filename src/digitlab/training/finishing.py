"""Finishing a model after its jobs have run: the vote, the temperature and the threshold.

A job fits one model and returns its *raw* answers: its predictions before calibration and the
decision threshold. A committee (an ensemble of networks) has a job for each member, so its *vote*,
the mean of the members' probabilities, can only be taken afterwards. Calibration and the threshold
must follow the vote. So they are applied here, for every kind of model alike.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import log_losses
from digitlab.data.subset import Subset
from digitlab.models.answers import Answers, DecisionRule, vote
from digitlab.models.calibration import TrainingSample, temperature_for
from digitlab.models.committee import Committee
from digitlab.models.estimator import Classifier, Learner
from digitlab.models.weighting import row_weights
from digitlab.training.job import Fit

# Another library's model, such as an SVM, may predict as slowly as it learns. So its training
# scores use a smaller sample: this many rows divided by the number of folds, down to a minimum.
_ROWS_FOR_ALL_FOLDS, _FEWEST_ROWS = 2000, 200
_DECIMALS = 6  # few enough that the rounding of a processor's exp and log does not show


def training_sample(
    model: Classifier, rows: Array, labels: Array, classes: Array, folds: int
) -> TrainingSample:
    """Draw the sample of a fit's training `rows` that is used to calibrate it and to score it.

    `labels` are those rows' indices into `classes`. The sample is smaller for another library's
    model, which may be slow to predict.
    """
    settings = settings_of(model)
    if not isinstance(settings, Learner):
        size = max(_FEWEST_ROWS, _ROWS_FOR_ALL_FOLDS // folds)
        return TrainingSample.of(rows, labels, None, size)
    weights = row_weights(settings.class_weight, classes, labels)
    return TrainingSample.of(rows, labels, weights)


@dataclass(frozen=True, eq=False)
class FinishedModel:
    """One fitted model, put together from the results of its jobs.

    It is the model of one fold and seed, or else the refit: the final fit on all usable rows.
    """

    unfitted: Classifier
    fits: list[Fit]  # one, or for a committee one for each member
    sample: TrainingSample
    subset: Subset

    @cached_property
    def rule(self) -> DecisionRule:
        """Choose the model's temperature, and return it with the threshold and positive class."""
        settings = settings_of(self.unfitted)
        temperature = 1.0
        if isinstance(settings, Learner) and settings.calibrates():
            temperature = temperature_for(self._on_sample.log_probabilities(), self.sample)
        positive = 1 if self.subset.positive is None else self.subset.positive
        return DecisionRule(temperature, settings.decision_threshold, positive)

    def answers(self, part: int) -> Answers:
        """The final answers for one set of rows.

        `part` is 0 for the fold's held-out rows, and n for the nth extra test dataset.
        """
        raw = self._vote([fit.answers[part] for fit in self.fits])
        return self.rule.applied(self._classes, raw)

    def training_scores(self) -> dict[str, float | None]:
        """The accuracy and log loss on the sample of the training rows.

        They are unweighted, like the held-out scores that they are compared with.
        """
        labels, probabilities, _ = self.rule.applied(self._classes, self._on_sample)
        truth = self.sample.labels
        accuracy = float(np.mean(labels == self._classes[truth]))
        loss = None
        if probabilities is not None:
            loss = round(float(log_losses(truth, probabilities).mean()), _DECIMALS)
        return {"train_accuracy": round(accuracy, _DECIMALS), "train_log_loss": loss}

    @cached_property
    def _on_sample(self) -> Answers:
        """The raw answers for the sample of the training rows, which each job predicts last."""
        return self._vote([fit.answers[-1] for fit in self.fits])

    @property
    def _classes(self) -> Array:
        return np.array(self.subset.classes)

    def _vote(self, answers: list[Answers]) -> Answers:
        return answers[0] if len(answers) == 1 else vote(self._classes, answers)


def settings_of(model: Classifier) -> Any:
    """The object that has the model's settings: a committee's network, or else the model itself."""
    return model.network if isinstance(model, Committee) else model
