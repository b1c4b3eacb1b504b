"""Turning a model's logits into its answers: a label and probabilities for each image.

Every kind of model ends its prediction here. The logits become a score for each class, the
calibration temperature divides those scores, and a softmax gives the probabilities. With two
classes, `decision_threshold` then picks the label. A committee's vote is here too.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt, Lt

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.functions import log_sigmoid, log_softmax

Threshold = Annotated[float, Gt(0), Lt(1)]
DEFAULT_THRESHOLD = 0.5  # the default threshold, at which a model answers with its likeliest class


class Answers(NamedTuple):
    """What a model says about a batch of images."""

    labels: Array
    probabilities: Array | None  # (image, class). Some models of kind sklearn have none
    # (image, class) values by which AUC ranks the images: the log-odds or, for a model without
    # probabilities, its decision function.
    ranking: Array | None

    def log_probabilities(self) -> Array:
        """The logarithms of the probabilities, finite even where a probability rounds to 0.

        This is only for our own learners, whose `ranking` is the log-odds.
        """
        assert self.ranking is not None
        return log_sigmoid(self.ranking)


class DecisionRule(NamedTuple):
    """The last two steps of a prediction: the temperature, then any decision threshold."""

    temperature: float = 1.0
    threshold: float = DEFAULT_THRESHOLD
    positive: int = 1  # the index of the class that is answered above the threshold

    def answers(self, classes: Array, likeliest: Array, scores: Array, ranked: bool) -> Answers:
        """The final answers, from (image, class) scores whose softmax is the raw probabilities.

        `likeliest` has each image's likeliest label. The log-odds are computed only if `ranked`.
        """
        log_p = log_softmax(scores / self.temperature)
        calibrated = Answers(likeliest, np.exp(log_p), log_odds_of(log_p) if ranked else None)
        return self._thresholded(classes, calibrated)

    def applied(self, classes: Array, raw: Answers) -> Answers:
        """The final answers, from answers that are not yet calibrated or thresholded."""
        if self.temperature == 1:
            return self._thresholded(classes, raw)
        return self.answers(classes, raw.labels, raw.log_probabilities(), ranked=True)

    def _thresholded(self, classes: Array, answers: Answers) -> Answers:
        """The answers, with the positive class as the label wherever it is above the threshold."""
        if self.threshold == DEFAULT_THRESHOLD:
            return answers
        assert answers.probabilities is not None
        is_above = answers.probabilities[:, self.positive] > self.threshold
        negative = 1 - self.positive
        return answers._replace(labels=classes[np.where(is_above, self.positive, negative)])


def check_threshold(threshold: float, classes: int) -> None:
    """Refuse a `decision_threshold` other than the default unless there are two classes."""
    if threshold != DEFAULT_THRESHOLD and classes != 2:
        raise DigitlabError(
            f"decision_threshold: it is for two classes, and there are {classes}. "
            "Leave it out, or favour a class with class_weight."
        )


def likeliest_indices(logits: Array) -> Array:
    """The index of each row's likeliest class. A tie goes to the first.

    A single column of logits stands for the second of two classes.
    """
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def class_scores(logits: Array, compete: bool) -> Array:
    """An (image, class) array of scores, whose softmax is the probabilities.

    If the outputs `compete`, they are one softmax. Otherwise each is a sigmoid of its own, and the
    probabilities are those sigmoids divided by their sum.
    """
    if logits.shape[1] == 1:
        return np.hstack([log_sigmoid(-logits), log_sigmoid(logits)])
    return logits if compete else log_sigmoid(logits)


def log_odds_of(scores: Array) -> Array:
    """Each class's log(p / (1 - p)), where p is the softmax of the (image, class) scores.

    Unlike p itself, it tells apart probabilities that round to 0 or 1.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    exponentials = np.exp(scores)
    of_other_classes = exponentials.sum(axis=1, keepdims=True) - exponentials
    # For the likeliest class that difference may round to 0, so its log-odds are found apart.
    likeliest = np.arange(len(scores)), scores.argmax(axis=1)
    of_other_classes[likeliest] = 1
    log_odds = scores - np.log(of_other_classes)
    scores[likeliest] = -np.inf
    log_odds[likeliest] = -np.logaddexp.reduce(scores, axis=1)
    return np.asarray(log_odds)


def vote(classes: Array, members: Sequence[Answers]) -> Answers:
    """A committee's answers: the mean of its members' probabilities, and that mean's log-odds."""
    mean = np.array([member.probabilities for member in members]).mean(axis=0)
    log_odds = np.array([member.ranking for member in members])
    # Summing p and 1 - p as logarithms keeps the precision that `mean` has lost near 0 and 1.
    log_p = np.logaddexp.reduce(log_sigmoid(log_odds))
    log_not_p = np.logaddexp.reduce(log_sigmoid(-log_odds))
    return Answers(classes[mean.argmax(axis=1)], mean, log_p - log_not_p)
