"""How much each scored row adds to the AUC or the log loss. A test on one split needs that.

These come from single rows' probabilities, which are in DVC's cache and never in git.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import Outcome, log_losses


def probability_effects(
    metric: str, outcome: Outcome, seed: int, targets: Array, positive: int | None
) -> Array:
    """How much lower one seed's score would be without each row: the jackknife."""
    part = outcome.seed == seed
    truth = targets[outcome.row[part]]
    if metric == "log_loss":
        assert outcome.probabilities is not None
        each = log_losses(truth, outcome.probabilities[part])
        return np.asarray((each - each.mean()) / max(len(each) - 1, 1))
    assert outcome.scores is not None
    classes = np.unique(truth) if positive is None else [positive]
    scores = outcome.scores[part]
    return np.asarray(np.mean([_auc_effects(truth == k, scores[:, k]) for k in classes], axis=0))


def _auc_effects(is_positive: Array, scores: Array) -> Array:
    """DeLong's placements: a row's share of the other class that it is ranked rightly against."""
    effects = np.zeros(len(scores))
    for side, signed in ((is_positive, scores), (~is_positive, -scores)):
        others = np.sort(signed[~side])
        below, up_to = (np.searchsorted(others, signed[side], end) for end in ("left", "right"))
        placements = (below + up_to) / (2 * len(others))  # a tie counts half
        effects[side] = (placements - placements.mean()) / max(len(placements) - 1, 1)
    return effects
