"""Decides whether one result is better than another, worse, tied or unclear.

`compare` and the CI gate share these rules. The gate also looks here for classes that collapse.
"""

from collections.abc import Iterator
from typing import NamedTuple

from digitlab.evaluation.scores import Record, advantage
from digitlab.evaluation.statistics import Evidence, interval, wilson

LARGE_FALL = 0.02  # of a score from 0 to 1
LARGE_RISE = 0.25  # of the log loss, as a fraction of its value
_FEWEST_LOST = 3  # images. A class that loses fewer has not collapsed


def verdict(result: Evidence, reference: Evidence, test: Record) -> str:
    """Call `result` "better", "worse", "tied" or "unclear" beside `reference`, given their test.

    Unclear means far behind, but without a significant test. That happens when a few seeds or folds
    scatter widely, and it would be misleading to call it a tie.
    """
    metric = result.metric
    if test["real"]:
        return "better" if advantage(metric, result.mean - reference.mean) > 0 else "worse"
    behind_interval = all(advantage(metric, result.mean - end) < 0 for end in interval(reference))
    far_behind = behind_interval or is_large_fall(metric, reference.mean, result.mean)
    return "unclear" if far_behind else "tied"


def is_large_fall(metric: str, before: float, after: float) -> bool:
    """Return whether a score has worsened by more than 0.02, or a log loss by more than 25%."""
    limit = LARGE_RISE * before if metric == "log_loss" else LARGE_FALL
    return advantage(metric, after - before) < -limit


class Collapse(NamedTuple):
    """A class whose recall has fallen by half or more from one result of a model to another."""

    label: object
    rows: float  # how many images of the class each seed was scored on
    right_before: float  # how many of those were predicted correctly, as a mean over seeds
    right_after: float

    @property
    def is_certain(self) -> bool:
        """Whether the class is never recognised now, or the two recalls' intervals are disjoint."""
        lowest_before, _ = wilson(self.right_before / self.rows, self.rows)
        _, highest_after = wilson(self.right_after / self.rows, self.rows)
        return self.right_after == 0 or highest_after < lowest_before


def collapsed_classes(task: Record, before: Record, after: Record) -> Iterator[Collapse]:
    """Yield the classes whose recall has halved or worse between two stored results of a model."""
    columns = task["classes"], task["class_sizes"], before["classes"], after["classes"]
    for label, size, old, new in zip(*columns, strict=True):
        scored_per_seed = (old["tp"] + old["fn"]) / before.get("seeds", 1)
        rows = min(scored_per_seed, size)  # repeated splits score the same images again
        lost = rows * (old["recall"] - new["recall"])
        if new["recall"] <= old["recall"] / 2 and round(lost, 3) >= _FEWEST_LOST:
            yield Collapse(label, rows, rows * old["recall"], rows * new["recall"])
