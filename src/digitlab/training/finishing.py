"""From the raw answers of one model's fits to those of the finished model.

A committee's members are fitted as jobs of their own, so its vote can only be taken here. What
follows it is here too, for every kind of model alike: the temperature, and then the threshold.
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

# Another library's model, such as an SVM, may predict as slowly as it learns. So its folds share a
# smaller sample.
_ROWS_FOR_ALL_FOLDS, _FEWEST_ROWS = 2000, 200
_DECIMALS = 6  # far above the last bits, in which processors' exp and log differ


def training_sample(
    model: Classifier, rows: Array, labels: Array, classes: Array, folds: int
) -> TrainingSample:
    """The sample of its training `rows` that the model is to answer for.

    `labels` are those rows' indices into `classes`.
    """
    settings = _settings_of(model)
    if not isinstance(settings, Learner):
        size = max(_FEWEST_ROWS, _ROWS_FOR_ALL_FOLDS // folds)
        return TrainingSample.of(rows, labels, None, size)
    weights = row_weights(settings.class_weight, classes, labels)
    return TrainingSample.of(rows, labels, weights)


@dataclass(frozen=True, eq=False)
class FinishedModel:
    """One fold's model with one seed, or the refit."""

    unfitted: Classifier
    fits: list[Fit]  # its only one, or its members'
    sample: TrainingSample
    subset: Subset

    @cached_property
    def rule(self) -> DecisionRule:
        settings, positive = _settings_of(self.unfitted), self.subset.positive
        temperature = 1.0
        if isinstance(settings, Learner) and settings.calibrates():
            temperature = temperature_for(self._on_sample.log_probabilities(), self.sample)
        return DecisionRule(
            temperature, settings.decision_threshold, 1 if positive is None else positive
        )

    def answers(self, part: int) -> Answers:
        """For the scored rows, which are part 0, or for a dataset of also_test."""
        return self.rule.applied(self._classes, self._vote([f.answers[part] for f in self.fits]))

    def training_scores(self) -> dict[str, float | None]:
        """Unweighted, like the held-out scores that they are compared with."""
        labels, probabilities, _ = self.rule.applied(self._classes, self._on_sample)
        truth, loss = self.sample.labels, None
        accuracy = float(np.mean(labels == self._classes[truth]))
        if probabilities is not None:
            loss = round(float(log_losses(truth, probabilities).mean()), _DECIMALS)
        return {"train_accuracy": round(accuracy, _DECIMALS), "train_log_loss": loss}

    @cached_property
    def _on_sample(self) -> Answers:
        return self._vote([fit.answers[-1] for fit in self.fits])

    @property
    def _classes(self) -> Array:
        return np.array(self.subset.classes)

    def _vote(self, answers: list[Answers]) -> Answers:
        return answers[0] if len(answers) == 1 else vote(self._classes, answers)


def _settings_of(model: Classifier) -> Any:
    return model.network if isinstance(model, Committee) else model
