"""What one result is called beside another. `compare` and the gate both decide it here."""

from collections.abc import Iterator
from typing import NamedTuple

from digitlab.evaluation.scores import Record, advantage
from digitlab.evaluation.statistics import Evidence, interval, wilson

LARGE_FALL = 0.02  # of a score from 0 to 1
LARGE_RISE = 0.25  # of the log loss, as a fraction of its value
_FEWEST_LOST = 3  # images. A class that loses fewer has not collapsed


def verdict(result: Evidence, reference: Evidence, test: Record) -> str:
    """Better, worse, tied, or unclear: far behind, though the test cannot prove it.

    A few seeds or folds that scatter widely prove little, above all among many pairs.
    """
    metric = result.metric
    if test["real"]:
        return "better" if advantage(metric, result.mean - reference.mean) > 0 else "worse"
    beyond_interval = all(advantage(metric, result.mean - end) < 0 for end in interval(reference))
    large = is_large_fall(metric, reference.mean, result.mean)
    return "unclear" if beyond_interval or large else "tied"


def is_large_fall(metric: str, before: float, after: float) -> bool:
    limit = LARGE_RISE * before if metric == "log_loss" else LARGE_FALL
    return advantage(metric, after - before) < -limit


class Collapse(NamedTuple):
    label: object
    rows: float  # of this class, that each seed was scored on
    right_before: float
    right_after: float

    @property
    def is_certain(self) -> bool:
        """True if the class is never recognised now, or if its recall's intervals lie apart."""
        before = wilson(self.right_before / self.rows, self.rows)
        after = wilson(self.right_after / self.rows, self.rows)
        return self.right_after == 0 or after[1] < before[0]


def collapsed_classes(task: Record, before: Record, after: Record) -> Iterator[Collapse]:
    """The classes whose recall has fallen by half or more, between two results of a model."""
    columns = task["classes"], task["class_sizes"], before["classes"], after["classes"]
    for label, size, old, new in zip(*columns, strict=True):
        rows = min((old["tp"] + old["fn"]) / before.get("seeds", 1), size)  # repeats share rows
        lost = rows * (old["recall"] - new["recall"])
        if new["recall"] <= old["recall"] / 2 and round(lost, 3) >= _FEWEST_LOST:
            yield Collapse(label, rows, rows * old["recall"], rows * new["recall"])
