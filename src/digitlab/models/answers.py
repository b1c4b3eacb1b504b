"""From a model's logits to its answers, by way of its temperature and threshold; and a vote."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt, Lt

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.functions import log_sigmoid, log_softmax

Threshold = Annotated[float, Gt(0), Lt(1)]
LIKELIEST = 0.5  # the threshold at which a model answers with its likeliest class


class Answers(NamedTuple):
    labels: Array
    probabilities: Array | None  # (image, class)
    ranking: Array | None  # likewise: log-odds, or the scores of a model without probabilities

    def log_probabilities(self) -> Array:
        """Finite even where a probability rounds to 0. For our own models, which give log-odds."""
        assert self.ranking is not None
        return log_sigmoid(self.ranking)


class DecisionRule(NamedTuple):
    """The last steps of an answer: the temperature, and then, of two classes, the threshold."""

    temperature: float = 1.0
    threshold: float = LIKELIEST
    positive: int = 1  # the index of the class that is answered above the threshold

    def answers(self, classes: Array, likeliest: Array, scores: Array, ranked: bool) -> Answers:
        """From the likeliest labels, and the scores whose softmax is the raw probabilities."""
        log_p = log_softmax(scores / self.temperature)
        calibrated = Answers(likeliest, np.exp(log_p), log_odds_of(log_p) if ranked else None)
        return self._thresholded(classes, calibrated)

    def applied(self, classes: Array, raw: Answers) -> Answers:
        """The same, from answers that no rule has touched, such as a committee's vote."""
        if self.temperature == 1:
            return self._thresholded(classes, raw)
        return self.answers(classes, raw.labels, raw.log_probabilities(), ranked=True)

    def _thresholded(self, classes: Array, answers: Answers) -> Answers:
        if self.threshold == LIKELIEST:
            return answers
        assert answers.probabilities is not None
        above = answers.probabilities[:, self.positive] > self.threshold
        return answers._replace(labels=classes[np.where(above, self.positive, 1 - self.positive)])


def check_threshold(threshold: float, classes: int) -> None:
    if threshold != LIKELIEST and classes != 2:
        raise DigitlabError(
            f"decision_threshold: it is for two classes, and there are {classes}. "
            "Leave it out, or favour a class with class_weight."
        )


def winners(logits: Array) -> Array:
    """Each row's class, as an index. A tie goes to the first."""
    return logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0


def scores_of(logits: Array, compete: bool) -> Array:
    """A score for each class, whose softmax is the probabilities."""
    if logits.shape[1] == 1:
        return np.hstack([log_sigmoid(-logits), log_sigmoid(logits)])
    return logits if compete else log_sigmoid(logits)


def log_odds_of(scores: Array) -> Array:
    """log(p / (1 - p)), which tells apart probabilities that round to 0 or 1."""
    scores = scores - scores.max(axis=1, keepdims=True)
    odds, best = np.exp(scores), (np.arange(len(scores)), scores.argmax(axis=1))
    against = odds.sum(axis=1, keepdims=True) - odds
    against[best], scores[best] = 1, -np.inf
    scores[best] = -np.logaddexp.reduce(scores, axis=1)
    return np.asarray(scores - np.log(against))


def vote(classes: Array, members: Sequence[Answers]) -> Answers:
    """The mean of the members' probabilities, and its log-odds."""
    mean = np.array([member.probabilities for member in members]).mean(axis=0)
    odds = np.array([member.ranking for member in members])
    log_p, log_not_p = (np.logaddexp.reduce(log_sigmoid(s * odds)) for s in (1, -1))
    return Answers(classes[mean.argmax(axis=1)], mean, log_p - log_not_p)
