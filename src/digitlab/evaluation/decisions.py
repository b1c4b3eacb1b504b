"""From probabilities to decisions: when to trust an answer, and where to put the threshold.

Every cut-off here means "above this probability", as `decision_threshold` does.
"""

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.scores import Record

WANTED_ACCURACIES = 0.99, 0.999
WANTED_PRECISIONS_AND_RECALLS = 0.8, 0.9, 0.95, 0.99


def coverage(correct: Array, confidence: Array) -> list[Record]:
    """For each wanted accuracy, the largest share of the answers that reaches it, surest first."""
    answered, right, upper, lower = _cuts(correct, confidence)
    records = []
    for wanted in WANTED_ACCURACIES:
        record: Record = {"accuracy": wanted, "share": 0.0, "above": None}
        if len(enough := np.flatnonzero(right / answered >= wanted)):
            cut = enough[-1]
            record["share"] = float(answered[cut] / len(correct))
            record["above"] = _short_number_between(lower[cut], upper[cut])
        records.append(record)
    return records


def thresholds(is_positive: Array, probability: Array) -> list[Record]:
    """For each wanted precision, the threshold with the best recall, and the other way round."""
    flagged, hits, upper, lower = _cuts(is_positive, probability)
    scores = {"precision": hits / flagged, "recall": hits / max(is_positive.sum(), 1)}
    records = []
    for name, other in (("precision", "recall"), ("recall", "precision")):
        for wanted in WANTED_PRECISIONS_AND_RECALLS:
            record: Record = {"wanted": name, "at_least": wanted, "threshold": None}
            if len(enough := np.flatnonzero(scores[name] >= wanted)):
                best_of_other = enough[scores[other][enough] == scores[other][enough].max()]
                cut = best_of_other[scores[name][best_of_other].argmax()]
                record["threshold"] = _short_number_between(lower[cut], upper[cut])
                record |= {key: float(values[cut]) for key, values in scores.items()}
            records.append(record)
    return records


def _cuts(marked: Array, probability: Array) -> tuple[Array, Array, Array, Array]:
    """Each way to cut the rows in two by probability, from the highest cut to the lowest.

    For each cut: the rows above it, the marked ones among those, and the probabilities just above
    and just below it. No cut lies below a probability of 0.
    """
    order = np.argsort(-probability)
    falling = np.append(probability[order].astype(float), 0)
    last_above = np.flatnonzero(np.diff(falling))
    marked_above = np.cumsum(marked[order])[last_above]
    return last_above + 1, marked_above, falling[last_above], falling[last_above + 1]


def _short_number_between(low: float, high: float) -> float:
    """The middle, with only as many digits as it needs to stay strictly between the two."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((each for each in rounded if low < each < high), middle)
