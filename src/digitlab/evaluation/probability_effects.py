"""Each held-out row's effect on the AUC or the log loss, for `compare --metric`.

A row's effect is how much lower the score would be without it (the jackknife). statistics.py needs
the effects to test two models on a single split. For these two scores they come from each row's
probabilities, which are in DVC's cache and never in git.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import Outcome, log_losses


def probability_effects(
    metric: str, outcome: Outcome, seed: int, targets: Array, positive: int | None
) -> Array:
    """For each row that one seed's fit scored, how much lower `metric` would be without that row.

    `metric` is "auc" or "log_loss". `outcome` holds the model's held-out predictions, and `targets`
    has the class index of every row of the task. `positive` is the index of the positive class. If
    it is None, the AUC is the mean over the classes.
    """
    of_seed = outcome.seed == seed
    truth = targets[outcome.row[of_seed]]
    if metric == "log_loss":
        assert outcome.probabilities is not None
        losses = log_losses(truth, outcome.probabilities[of_seed])
        return np.asarray((losses - losses.mean()) / max(len(losses) - 1, 1))
    assert outcome.scores is not None
    classes = np.unique(truth) if positive is None else [positive]
    scores = outcome.scores[of_seed]
    by_class = [_auc_effects(truth == k, scores[:, k]) for k in classes]
    return np.asarray(np.mean(by_class, axis=0))


def _auc_effects(is_positive: Array, scores: Array) -> Array:
    """Each row's effect on the AUC of one class against the rest, by DeLong's method.

    A positive row's *placement* is the fraction of the negative rows that score below it. A
    negative row's placement is the fraction of the positive rows that score above it. The AUC is
    the mean placement of the positive rows, and also that of the negative rows.
    """
    effects = np.zeros(len(scores))
    # A negative row should score low, so its scores are negated to make higher better.
    for on_this_side, signed in ((is_positive, scores), (~is_positive, -scores)):
        other_side = np.sort(signed[~on_this_side])
        beaten = np.searchsorted(other_side, signed[on_this_side], "left")
        beaten_or_tied = np.searchsorted(other_side, signed[on_this_side], "right")
        placements = (beaten + beaten_or_tied) / (2 * len(other_side))  # a tie counts half
        effects[on_this_side] = (placements - placements.mean()) / max(len(placements) - 1, 1)
    return effects
