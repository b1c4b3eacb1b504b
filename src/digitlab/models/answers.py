"""From a model's logits to its answers, and from several models' answers to one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.models.functions import log_sigmoid


class Answers(NamedTuple):
    labels: Array
    probabilities: Array | None  # (image, class)
    ranking: Array | None  # likewise: log-odds, or the scores of a model without probabilities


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
