"""Turning a model's logits into its answers: a label and probabilities for each image.

Every kind of model ends its prediction here. The logits become a score for each class, the
calibration temperature divides those scores, and a softmax gives the probabilities. With two
classes, `decision_threshold` then picks the label.

A committee is an ensemble of networks. Its *vote*, the mean of their probabilities, is here too.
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
        """Apply the temperature and the threshold to (image, class) scores, and return the answers.

        The softmax of `scores` is the uncalibrated probabilities. `likeliest` has the label of each
        image's likeliest class. If `ranked` is false, the answers' `ranking` is left as None.
        """
        log_p = log_softmax(scores / self.temperature)
        calibrated = Answers(likeliest, np.exp(log_p), log_odds_of(log_p) if ranked else None)
        return self._thresholded(classes, calibrated)

    def applied(self, classes: Array, raw: Answers) -> Answers:
        """Apply the temperature and the threshold to `raw` answers, which have had neither."""
        if self.temperature == 1:
            return self._thresholded(classes, raw)
        return self.answers(classes, raw.labels, raw.log_probabilities(), ranked=True)

    def _thresholded(self, classes: Array, answers: Answers) -> Answers:
        """Label an image as positive if its probability of that class is above the threshold.

        All other images get the other of the two classes. The default threshold changes no label.
        """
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
    """The index of each row's likeliest class. In a tie, the class with the lowest index wins.

    A model of two classes may have a single logit, which is the log-odds of the second class. The
    indices 0 and 1 are then returned as False and True.
    """
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def class_scores(logits: Array, compete: bool) -> Array:
    """Turn logits into an (image, class) array of scores, whose softmax is the probabilities.

    `compete` says that the model puts its logits through a softmax, so they are the scores already.
    Otherwise each logit has a sigmoid of its own, and the probabilities are those sigmoids divided
    by their sum. A single logit is the log-odds of the second of two classes.
    """
    if logits.shape[1] == 1:
        return np.hstack([log_sigmoid(-logits), log_sigmoid(logits)])
    return logits if compete else log_sigmoid(logits)


def log_odds_of(scores: Array) -> Array:
    """Each class's log(p / (1 - p)), where p is the softmax of the (image, class) scores.

    The log-odds can rank images whose probabilities all round to 0, or all round to 1.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    exponentials = np.exp(scores)
    of_other_classes = exponentials.sum(axis=1, keepdims=True) - exponentials
    # For the likeliest class, that subtraction may round to 0. So it gets a placeholder of 1 here,
    # and its log-odds are computed afterwards from the scores of the other classes.
    likeliest = np.arange(len(scores)), scores.argmax(axis=1)
    of_other_classes[likeliest] = 1
    log_odds = scores - np.log(of_other_classes)
    scores[likeliest] = -np.inf
    log_odds[likeliest] = -np.logaddexp.reduce(scores, axis=1)
    return np.asarray(log_odds)


def vote(classes: Array, members: Sequence[Answers]) -> Answers:
    """A committee's answers, from those of its members.

    The probabilities are the mean of the members' probabilities, and the label is the likeliest
    class. The ranking is the log-odds of that mean.
    """
    mean = np.array([member.probabilities for member in members]).mean(axis=0)
    log_odds = np.array([member.ranking for member in members])
    # Summing p and 1 - p as logarithms keeps the precision that `mean` has lost near 0 and 1.
    log_p = np.logaddexp.reduce(log_sigmoid(log_odds))
    log_not_p = np.logaddexp.reduce(log_sigmoid(-log_odds))
    return Answers(classes[mean.argmax(axis=1)], mean, log_p - log_not_p)
