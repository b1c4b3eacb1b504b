"""The report's advice on probabilities: when to trust an answer, and where to put the threshold.

Both come from sorting the held-out rows by a probability, and trying every *cut-off* between two
neighbouring rows. A cut-off selects the rows whose probability is strictly above it, as
`decision_threshold` does.
"""

from typing import NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.rounding import rounded_between
from digitlab.evaluation.scores import Record

WANTED_ACCURACIES = 0.99, 0.999
WANTED_PRECISIONS_AND_RECALLS = 0.8, 0.9, 0.95, 0.99


class _CutOffs(NamedTuple):
    """Every way to split the rows by their probability, from the highest cut-off to the lowest.

    Each array has an entry for each cut-off. Rows with a probability of 0 are never above one.
    """

    rows_above: Array
    hits_above: Array  # how many of those rows are hits: right answers, or positive rows
    just_above: Array  # the lowest probability above the cut-off
    just_below: Array  # the highest probability below it

    @classmethod
    def of(cls, is_hit: Array, probability: Array) -> "_CutOffs":
        """Find the cut-offs, given each row's probability and whether the row is a hit."""
        order = np.argsort(-probability)
        descending = np.append(probability[order].astype(float), 0)  # the 0 allows a last cut-off
        last_above = np.flatnonzero(np.diff(descending))  # a cut-off lies wherever the value drops
        hits_above = np.cumsum(is_hit[order])[last_above]
        return cls(last_above + 1, hits_above, descending[last_above], descending[last_above + 1])

    def probability(self, index: int) -> float:
        """A round number that lies between the probabilities on either side of cut-off `index`.

        It is their midpoint with as few digits as possible, such as 0.7 for 0.68 and 0.74.
        """
        low, high = self.just_below[index], self.just_above[index]
        return rounded_between((low + high) / 2, low, high)


def coverage(correct: Array, confidence: Array) -> list[Record]:
    """How many rows a model can answer at each wanted accuracy, if it skips its least sure rows.

    There is a record for each of `WANTED_ACCURACIES`, with these keys:

    - `accuracy` is the wanted accuracy.
    - `share` is the largest fraction of the rows that can be answered with that accuracy.
    - `above` is the confidence that a row must exceed to be answered. It is None if no cut-off
      reaches the accuracy.
    """
    cut_offs = _CutOffs.of(correct, confidence)
    accuracies = cut_offs.hits_above / cut_offs.rows_above
    records = []
    for wanted in WANTED_ACCURACIES:
        record: Record = {"accuracy": wanted, "share": 0.0, "above": None}
        good_enough = np.flatnonzero(accuracies >= wanted)
        if len(good_enough):
            lowest = good_enough[-1]
            record["share"] = float(cut_offs.rows_above[lowest] / len(correct))
            record["above"] = cut_offs.probability(lowest)
        records.append(record)
    return records


def thresholds(is_positive: Array, probability: Array) -> list[Record]:
    """Suggest decision thresholds for a task of two classes.

    For each wanted precision, find the threshold that reaches it with the best recall. For each
    wanted recall, find the threshold that reaches it with the best precision. A record's
    `threshold` is None if the wanted value cannot be reached.

    `probability` has each row's predicted probability of the positive class.
    """
    cut_offs = _CutOffs.of(is_positive, probability)
    scores = {
        "precision": cut_offs.hits_above / cut_offs.rows_above,
        "recall": cut_offs.hits_above / max(is_positive.sum(), 1),
    }
    records = []
    for name, other in (("precision", "recall"), ("recall", "precision")):
        for wanted in WANTED_PRECISIONS_AND_RECALLS:
            record: Record = {"wanted": name, "at_least": wanted, "threshold": None}
            good_enough = np.flatnonzero(scores[name] >= wanted)
            if len(good_enough):
                other_scores = scores[other][good_enough]
                tied_for_best = good_enough[other_scores == other_scores.max()]
                best = tied_for_best[scores[name][tied_for_best].argmax()]
                record["threshold"] = cut_offs.probability(best)
                record |= {key: float(values[best]) for key, values in scores.items()}
            records.append(record)
    return records
